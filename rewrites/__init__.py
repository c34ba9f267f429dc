"""Equality saturation: rules, the e-graph, and extraction."""

from satura.rewrites.engine.budget import Budget
from satura.rewrites.engine.phases import saturate
from satura.rewrites.engine.saturation import Saturated
from satura.rewrites.engine.views import for_native_code
from satura.rewrites.explain.explanation import Explainer, RuleExplanation
from satura.rewrites.explain.neighbourhood import EClass, neighbourhood
from satura.rewrites.extraction import Extraction, extract
from satura.rewrites.language.loading import load_rules
from satura.rewrites.language.rulebook import RuleBook, RuleInfo, list_rules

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
    "for_native_code",
    "list_rules",
    "load_rules",
    "neighbourhood",
    "saturate",
]
