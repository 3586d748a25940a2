"""What a researcher types: init, check, score and watch."""
