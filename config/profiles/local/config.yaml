# One machine. Each job keeps to the threads that it is given, and waits for a GPU of its own.
cores: all
retries: 0
