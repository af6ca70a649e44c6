"""What users call. It checks arguments, builds nodes and shows results."""
