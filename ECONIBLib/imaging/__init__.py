"""Images with their geometry: grids, resampling, registration and files."""
