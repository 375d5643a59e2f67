"""Settings, diagnostics and tables that every layer shares. Nothing here imports NumPy."""
