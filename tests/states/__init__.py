"""Every state in which Nova can leave a volume, and the way out of each."""
