"""Activations on disk, addressed by everything that decides their values."""
