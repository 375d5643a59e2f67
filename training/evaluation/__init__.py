"""Scores, noise studies, tables and plots."""
