"""Print pip constraints that hold each dependency in pyproject.toml at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["cluster"]:
    bound = re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\w.]+)[^;]*(;.*)?", requirement)
    assert bound, f"{requirement} has no lower bound"
    print(f"{bound[1]}=={bound[2]}{bound[3] or ''}")
