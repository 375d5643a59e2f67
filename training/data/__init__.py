"""Labelled cases, and their preprocessed examples."""
