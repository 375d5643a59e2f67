"""Simulated studies with known truth, for the demo and the tests. Nothing here is shared with the fit."""
