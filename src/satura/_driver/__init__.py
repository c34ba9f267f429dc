"""Connects the stages. Start at `pipeline.py`."""
