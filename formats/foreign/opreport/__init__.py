"""OProfile's `opreport`, as text and as XML."""
