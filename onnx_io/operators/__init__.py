"""Converters from ONNX operators to the graph IR: one function per operator, grouped by family.

Every module in this package is loaded, so a new family needs only its file.
"""
