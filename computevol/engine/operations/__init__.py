"""Each operation: lock, read, ask the admission, and run the loop."""
