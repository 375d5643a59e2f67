"""Many studies in one run."""
