"""Randomness that is counted, not carried: every draw is a hash of what it is for."""
