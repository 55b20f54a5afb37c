"""One file for each built-in probe."""
