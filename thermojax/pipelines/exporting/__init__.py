"""Exporting models to ONNX."""
