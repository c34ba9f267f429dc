"""From graph IR to a model of standard ONNX operators, and what such a model costs."""
