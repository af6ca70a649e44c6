"""Operators with no input."""
