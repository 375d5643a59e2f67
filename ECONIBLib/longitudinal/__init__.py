"""Change between a patient's visits."""
