"""`timeloom estimate`: what its forecast needs from this machine and from the compiler."""
