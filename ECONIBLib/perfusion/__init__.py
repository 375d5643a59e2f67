"""From MR signal to kinetic parameters. Arrays in, arrays out; no files."""
