"""Building a program with hooks."""
