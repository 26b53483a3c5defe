"""Each request is checked, written down as a goal, and left to the runner."""
