"""`satura rules check --prove`: asks Z3 whether a rule is true. Importing this needs z3-solver."""

from satura.rewrites.proving.prover import prove

__all__ = ["prove"]
