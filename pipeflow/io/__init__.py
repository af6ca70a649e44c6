"""Files: finding and reading them, one module for each format, and saving."""
