"""Randomness without state: each draw is a hash of the seed, epoch, step and row, so workers cannot change it."""
