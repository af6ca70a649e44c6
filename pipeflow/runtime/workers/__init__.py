"""Threads, processes and outside executors. They run functions and know nothing of pipelines."""
