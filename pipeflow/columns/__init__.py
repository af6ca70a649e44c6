"""Chunks of rows, the kinds of column they hold, and the ways in and out of them."""
