"""Connects the stages: optimizing, verifying, running and saving a model."""
