"""A running service's stored files, as anyone else with access to the folder or bucket has them."""

import fsspec


def stored_files(server):
    """A mutable mapping from keys, such as "jobs/ID/job.json", to bytes."""
    url = str(server.settings["store_url"])
    if not url.startswith("s3://"):
        return fsspec.get_mapper(url)
    variables = server.environment
    return fsspec.get_mapper(
        url,
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        key=variables["AWS_ACCESS_KEY_ID"],
        secret=variables["AWS_SECRET_ACCESS_KEY"],
        client_kwargs={"region_name": variables["AWS_DEFAULT_REGION"]},
        use_listings_cache=False,
    )


def altered(content, position=None):
    """With one bit flipped, by default in the middle."""
    changed = bytearray(content)
    changed[len(content) // 2 if position is None else position] ^= 1
    return bytes(changed)


def truncated(content):
    return content[: len(content) // 2]
