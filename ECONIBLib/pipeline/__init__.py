"""The order of the steps of an analysis and a refit, and nothing else."""
