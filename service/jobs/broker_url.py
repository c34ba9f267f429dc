"""Reads `SATURA_BROKER_URL` once, since redis-py and Celery would each read it in their way."""

from __future__ import annotations

import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import redis.connection

from satura.ir.errors import OptionError

_TIMEOUT_SECONDS = 5
_ADDRESS = ("host", "port", "db", "username", "password")
#: What both libraries take under the same name.
_SOCKET = (
    "socket_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "health_check_interval",
    "retry_on_timeout",
    "client_name",
)
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS = (
    *_TLS_FILES,
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "ssl_ca_data",
    "ssl_password",
    "ssl_ciphers",
    "ssl_min_version",
)
_CHECKS = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}
#: A worker that waits for a message sends nothing, so only these reveal a host that has vanished.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


@dataclass(frozen=True, repr=False)
class BrokerUrl:
    address: dict[str, Any]
    socket_options: dict[str, Any]
    #: Empty without TLS.
    tls: dict[str, Any]

    @classmethod
    def parse(cls, url: str) -> BrokerUrl:
        """No error quotes the URL, which may hold a password."""
        if not url.startswith(("redis://", "rediss://")):
            raise _invalid("it must start with redis:// or rediss://")
        try:
            given = dict(redis.connection.parse_url(url))
        except ValueError:
            raise _invalid("its port or a parameter's value is malformed") from None
        path = urlsplit(url).path.strip("/")
        if path and not path.isdecimal():
            raise _invalid("its path must be the number of a database")
        secure = given.pop("connection_class", None) is not None
        known = (*_ADDRESS, *_SOCKET, *(_TLS if secure else ()))
        for name in given:
            if name in _TLS and not secure:
                raise _invalid(f"{name} needs rediss://")
            if name not in known:
                raise _invalid(f"{name!r} is none of the parameters {', '.join(known[2:])}")

        def among(names: tuple[str, ...]) -> dict[str, Any]:
            return {name: given[name] for name in names if name in given}

        keepalive = {getattr(socket, k): v for k, v in _KEEPALIVE.items() if hasattr(socket, k)}
        defaults = {
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "socket_keepalive": True,
            "socket_keepalive_options": keepalive,
        }
        return cls(
            {"host": "localhost", "port": 6379, "db": 0} | among(_ADDRESS),
            defaults | among(_SOCKET),
            _tls_options(among(_TLS)) if secure else {},
        )

    def client(self) -> redis.Redis:
        kind = redis.SSLConnection if self.tls else redis.Connection
        options = self.address | self.socket_options | self.tls
        return redis.Redis.from_pool(redis.ConnectionPool(connection_class=kind, **options))

    def celery_settings(self) -> dict[str, Any]:
        host, port, db = (self.address[name] for name in ("host", "port", "db"))
        user, password = (quote(self.address.get(x, ""), safe="") for x in ("username", "password"))
        host = f"[{host}]" if ":" in host else host
        return {
            "broker_url": f"redis://{user}:{password}@{host}:{port}/{db}",
            "broker_use_ssl": self.tls or False,
            "broker_transport_options": dict(self.socket_options),
        }


def _tls_options(given: dict[str, Any]) -> dict[str, Any]:
    check = _CHECKS.get(given.get("ssl_cert_reqs", "required").lower().removeprefix("cert_"))
    if check is None:
        raise _invalid(f"ssl_cert_reqs must be one of {', '.join(_CHECKS)}")
    for name in _TLS_FILES:
        if name in given and not Path(given[name]).exists():
            raise _invalid(f"{name} is {given[name]!r}, which does not exist")
    by_name = check != ssl.CERT_NONE and given.get("ssl_check_hostname", True)
    return given | {"ssl_cert_reqs": check, "ssl_check_hostname": by_name}


def _invalid(cause: str) -> OptionError:
    return OptionError(f"SATURA_BROKER_URL is not valid: {cause}")
