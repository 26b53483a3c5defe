"""What reaches the four places. No adapter imports another."""
