"""Choosing functions of a binary, and finding their entries and exits."""
