"""The options, and the one door from options to objects."""
