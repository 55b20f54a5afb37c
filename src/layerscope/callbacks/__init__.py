"""A `Monitor` for each training library. Importing one imports that library."""
