"""Quantizes a float model into standard operators, and measures what that loses."""
