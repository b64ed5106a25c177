"""Sampling a node's processes on request, or on a schedule."""
