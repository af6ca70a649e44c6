"""From a chain of nodes to a physical plan, and the saved state of a pass over it."""
