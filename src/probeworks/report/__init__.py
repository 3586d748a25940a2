"""Figures and documents, from the tables and the manifest alone."""
