"""Tells rule authors what the rules did to a model, and why."""
