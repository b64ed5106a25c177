"""Questions about a trace, with one folder or module for each. They draw and print nothing."""
