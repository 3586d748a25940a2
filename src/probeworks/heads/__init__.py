"""What each attention head does, and what training changed."""
