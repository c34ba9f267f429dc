"""Picks the cheapest graph out of an e-graph."""

from satura.rewrites.extraction.extract import Extraction, extract

__all__ = ["Extraction", "extract"]
