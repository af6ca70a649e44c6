"""One file for each format: bytes on disk to Arrow tables, and back."""
