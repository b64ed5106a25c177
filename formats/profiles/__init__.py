"""All that sums a profile: whose time it was, whether it was work, and in which order it is shown."""
