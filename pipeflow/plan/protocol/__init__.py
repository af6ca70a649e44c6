"""What an operator implements, and what it may ask of the pass that it runs in."""
