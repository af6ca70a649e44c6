"""Operators that divide an epoch among ranks."""
