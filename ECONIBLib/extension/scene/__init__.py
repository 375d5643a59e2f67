"""Inputs and results as MRML nodes. No Qt."""
