"""Making one trace from others: copying, merging, summing, and aligning clocks."""
