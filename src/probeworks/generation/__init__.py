"""A model's own answers to a study's prompts, and their grades."""
