"""Reading a researcher's files, and splitting them without leaks."""
