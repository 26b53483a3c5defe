"""Every decision. Nothing here can reach an adapter or a clock."""
