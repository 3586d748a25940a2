"""What a measurement returns, and how a study's are gathered into its tables and manifest."""
