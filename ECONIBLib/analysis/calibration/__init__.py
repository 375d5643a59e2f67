"""Calibration of T1 and the VIF against the references that a head contains. docs/methods.md gives the reasons."""
