"""satura: an equality-saturation compiler for ONNX models."""
