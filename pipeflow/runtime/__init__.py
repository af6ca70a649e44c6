"""Runs physical plans. It alone starts threads and processes, and bounds the bytes in flight."""
