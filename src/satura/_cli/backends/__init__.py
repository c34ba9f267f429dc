"""The work behind the commands that the Python API does not offer."""
