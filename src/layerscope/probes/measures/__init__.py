"""One file per probe. Its name is the probe's name, and its `PROBE` the class to run."""
