"""What makes a profile true: whose time it was, whether it was work, and in which order it is shown."""
