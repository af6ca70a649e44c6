"""Operators that change or drop rows, each row on its own."""
