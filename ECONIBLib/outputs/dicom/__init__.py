"""DICOM result objects."""
