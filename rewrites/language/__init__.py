"""The rule language: its syntax, its declared names, and rules read from files."""
