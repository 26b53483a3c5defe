"""From snapshots to what ``explain`` says."""
