"""One file for each operator: its node, its cursor and its steps."""
