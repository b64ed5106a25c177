"""Collapsed stacks, the format of flame graph tools."""
