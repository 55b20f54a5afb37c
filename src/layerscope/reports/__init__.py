"""Figures, verdicts, findings and pages, made from a list of runs and nothing else."""
