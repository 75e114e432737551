"""Runs, evaluations and the paper's tables."""
