"""What a request must pass before it is scored: the key, and the limit on its size."""

import base64
import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from fastapi import HTTPException, Request

MAX_BYTES = 8_000_000


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_key(key: str, request: Request) -> None:
    """The key is a bearer token, or the password of a client that can be given only a URL."""
    scheme, _, text = request.headers.get("Authorization", "").partition(" ")
    given = text.strip().encode() if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(text).partition(b":")[2]
    if not secrets.compare_digest(given, key.encode()):
        message = "that key is wrong" if given else "give the server's key as a bearer token"
        raise HTTPException(401, message)


class SizeLimit:
    """Refuses a large body by its stated length, or as soon as too much of it has come."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        stated, size = int(dict(scope.get("headers", ())).get(b"content-length", 0)), 0

        async def limited() -> Any:
            nonlocal size
            if stated <= MAX_BYTES:
                message = await receive()
                size += len(message.get("body", b""))
                if size <= MAX_BYTES:
                    return message
            raise HTTPException(413, f"a request may have {MAX_BYTES:,} bytes")

        await self._app(scope, limited, send)
