"""From paths and options to a `Study`."""
