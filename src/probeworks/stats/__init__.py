"""Metrics, and intervals that treat groups as the unit."""
