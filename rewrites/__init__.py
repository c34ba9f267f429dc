"""Equality saturation: rules, the e-graph, and extraction."""

from satura.rewrites.budget import Budget
from satura.rewrites.extraction import Extraction, extract
from satura.rewrites.rulebook import RuleBook, RuleInfo, list_rules, load_rules
from satura.rewrites.saturation import Saturated, saturate

__all__ = [
    "Budget",
    "Extraction",
    "RuleBook",
    "RuleInfo",
    "Saturated",
    "extract",
    "list_rules",
    "load_rules",
    "saturate",
]
