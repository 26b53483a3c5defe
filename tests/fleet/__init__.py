"""Many hosts, and nobody at the keyboard."""
