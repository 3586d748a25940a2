"""Running examples through a language model."""
