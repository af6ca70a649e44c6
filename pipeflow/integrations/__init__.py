"""All knowledge of how other libraries work inside."""
