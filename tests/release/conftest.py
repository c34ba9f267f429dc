"""What the release wrote. make_fixtures.py says how it was made."""

import platform
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path):
    """A folder with models/, results/, targets/ and store/, which the test may change."""
    with tarfile.open(Path(__file__).with_name("fixtures") / "format-1.tar.xz") as archive:
        # Python has extraction filters from 3.11.4 on, and later warns if none is chosen.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "released")
    return tmp_path / "released"


@pytest.fixture
def avx2():
    """For a test that runs code of the fixtures' target."""
    if platform.machine() != "x86_64" or "avx2" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this CPU cannot run code for x86-64-avx2")
