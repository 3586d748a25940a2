"""Forecasts, three-arm LoRA training and its outcome."""
