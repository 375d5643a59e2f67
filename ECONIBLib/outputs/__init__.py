"""From a `Result` to files."""
