"""Equality saturation: rules, the e-graph, and extraction."""

from satura.rewrites.budget import Budget
from satura.rewrites.explanation import Explainer, RuleExplanation
from satura.rewrites.extraction import Extraction, extract
from satura.rewrites.neighbourhood import EClass, neighbourhood
from satura.rewrites.rulebook import RuleBook, RuleInfo, list_rules, load_rules
from satura.rewrites.saturation import Saturated, saturate

__all__ = [
    "Budget",
    "EClass",
    "Explainer",
    "Extraction",
    "RuleBook",
    "RuleExplanation",
    "RuleInfo",
    "Saturated",
    "extract",
    "list_rules",
    "load_rules",
    "neighbourhood",
    "saturate",
]
