"""Array code that NumPy and CuPy both run: searches, kernels and solvers."""
