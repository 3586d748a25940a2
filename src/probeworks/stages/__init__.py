"""One module per kind of job: read the inputs, call the package, write the tables."""
