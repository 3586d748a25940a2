"""Checks on a probe that can each fail."""
