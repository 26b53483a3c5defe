"""What the store and Nova's database have in common."""
