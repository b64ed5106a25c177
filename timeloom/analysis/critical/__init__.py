"""The critical path, and what making a function faster would gain. docs/critical-path.md has the method."""
