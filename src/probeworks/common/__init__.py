"""Plumbing that knows nothing of probes."""
