"""Choosing, fitting and scoring probes and their baselines."""
