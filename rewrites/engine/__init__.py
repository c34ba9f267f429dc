"""Saturation: the e-graph in egglog, and the loop that applies rules to it."""
