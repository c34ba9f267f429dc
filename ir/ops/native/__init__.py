"""Operators that only native code has: other layouts, packed weights and other algorithms."""
