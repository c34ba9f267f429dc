"""ONNX Runtime's own operators. Its CPU kernels define them, and `onnx` has no schemas for them."""

DOMAIN = "com.microsoft"
