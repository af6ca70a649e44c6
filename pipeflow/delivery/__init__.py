"""Iterators: epochs, tensors, devices, saved states, statistics and the adapter for trainers."""
