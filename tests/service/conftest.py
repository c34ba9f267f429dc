import pytest

from support.programs import require
from support.servers import Server, s3_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A service with the default settings. Tests that share it send models of their own."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def redis():
    return require("redis-server")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The environment for a server that has the bucket "bucket"."""
    with s3_server(tmp_path_factory.mktemp("s3"), "bucket") as environment:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # for the tests' own clients
            yield environment


@pytest.fixture(scope="session")
def bucket_server(tmp_path_factory, s3):
    folder = tmp_path_factory.mktemp("bucket-server")
    with Server(folder, environment=s3, store_url="s3://bucket/alone") as running:
        yield running


@pytest.fixture(scope="session", params=["server", "bucket_server"])
def any_server(request):
    """One on each kind of store."""
    return request.getfixturevalue(request.param)
