"""Operators that group rows, or take groups apart."""
