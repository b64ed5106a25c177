"""The format of callgrind, cachegrind and KCachegrind."""
