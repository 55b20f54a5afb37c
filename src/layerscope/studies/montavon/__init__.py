"""Montavon, Braun and Müller (2010): a layer-wise analysis with Gaussian kernels."""
