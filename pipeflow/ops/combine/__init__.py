"""Operators over several datasets."""
