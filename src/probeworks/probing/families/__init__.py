"""The families of probes, one to a file."""
