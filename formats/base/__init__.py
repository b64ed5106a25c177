"""What every layer needs: errors, units, outputs, compiled kernels, caches, locks and child processes."""
