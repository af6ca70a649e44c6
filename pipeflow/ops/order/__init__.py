"""Operators that choose rows and their order."""
