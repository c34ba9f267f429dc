"""Compares each form of a result with the original model."""
