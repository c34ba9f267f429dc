"""Print constraints.txt: the newest releases that satisfy pyproject.toml, with all its extras."""

import json
import subprocess
import sys

#: These are left to pyproject.toml. egglog's major version depends on Python's.
UNPINNED = {"satura", "egglog"}


def main() -> None:
    resolve = ["install", "--quiet", "--dry-run", "--ignore-installed", "--report=-"]
    report = subprocess.check_output(
        [sys.executable, "-m", "pip", *resolve, ".[cluster,test,lint]"]
    )
    packages = [entry["metadata"] for entry in json.loads(report)["install"]]
    versions = {package["name"].lower(): package["version"] for package in packages}
    print("# The releases that make, CI and the image install. Written by `make constraints`.")
    for name in sorted(versions.keys() - UNPINNED):
        print(f"{name}=={versions[name]}")


if __name__ == "__main__":
    main()
