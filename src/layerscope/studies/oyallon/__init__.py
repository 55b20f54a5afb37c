"""Oyallon (2017), Building a Regular Decision Boundary with Deep Networks."""
