"""The facts and helpers that the .egg files of `language` declare, and egglog's primitives.

Every module here is imported, so that its helpers register themselves.
"""

import importlib
import pkgutil

from satura.rewrites.helpers.primitives import PRIMITIVES
from satura.rewrites.helpers.registry import HELPERS

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

__all__ = ["HELPERS", "PRIMITIVES"]
