"""Turns what the stages made into the report and the readable artifacts."""
