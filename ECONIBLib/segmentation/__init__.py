"""Tumour and brain masks from anatomical scans, by an ONNX network."""
