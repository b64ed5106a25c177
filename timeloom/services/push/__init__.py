"""Sending traces to a team server."""
