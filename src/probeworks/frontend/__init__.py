"""What a researcher types: the commands, and the measurements from Python."""
