"""Runs any model as a list of segments, each specialised on what it is fed."""
