"""The fault sweep and the simulation, and the checks that they share."""
