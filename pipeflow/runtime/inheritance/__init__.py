"""What a forked worker would inherit, gathered in the main process and set up in a fresh interpreter."""
