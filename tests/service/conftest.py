import pytest

from support.servers import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A service with the default settings. Tests that share it send models of their own."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running
