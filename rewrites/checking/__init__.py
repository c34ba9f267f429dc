"""`satura rules check`: tests whether rules are true, by evaluating both sides of instances."""

from satura.rewrites.checking.verdicts import Verdict, check_rules

__all__ = ["Verdict", "check_rules"]
