"""One file for each kernel: its schedule, its cost, and the record that names both.

Every module in this package is loaded, so a new kernel needs only its file.
"""
