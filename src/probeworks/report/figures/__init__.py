"""Figures in one style, each drawn from the tables of one model."""
