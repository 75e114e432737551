"""The HTTP interface of one detector."""

import asyncio
import ipaddress
import json
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from georeason_jax.core.errors import InputError
from georeason_jax.report.pages import form_page
from georeason_jax.scoring import Detector
from georeason_jax.scoring.lines import score_lines
from georeason_jax.server.batching import Batcher, QueueFull

MAX_BYTES = 8_000_000
MAX_RECORDS = 256
MAX_QUEUED = 1024
_EXAMPLE = {"prompt": "What is 17 * 24?", "steps": ["17 * 20 = 340.", "17 * 4 = 78."]}


class Records(BaseModel):
    records: list[Any] = Field(description="Each is a line of a file.", examples=[[_EXAMPLE]])


class Results(BaseModel):
    results: list[dict[str, Any]] = Field(description="Each is a line of `score --json`.")


class _EscapedJSON(JSONResponse):
    """A bad record's message may quote text that UTF-8 cannot hold."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def make_app(detector: Detector, key: str | None = None, host: str = "127.0.0.1") -> FastAPI:
    """With a `key`, scoring needs it as a bearer token. Without one, `host` must be loopback."""
    if not key and not is_loopback(host):
        raise InputError(f"other machines can reach {host}; set GEOREASON_API_KEY first")
    app = FastAPI(title="GeoReason", summary="Where does an answer first go wrong?", redoc_url=None)
    batcher = Batcher(partial(score_lines, detector), MAX_QUEUED)
    if not key:  # Or a web page could reach it, under a name of its own that points here.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[host, f"[{host}]", "localhost"])

    def authorised(
        given: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> None:
        if key and not (given and secrets.compare_digest(given.credentials.encode(), key.encode())):
            raise HTTPException(401, "give the server's key as a bearer token")

    app.add_middleware(_SizeLimit)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "model": detector.trained.origin.model, "queued": batcher.queued}

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(form_page(needs_key=bool(key)))

    @app.post("/v1/score", response_model=Results, dependencies=[Depends(authorised)])
    async def score(body: Records, request: Request) -> Response:
        """A record that cannot be scored gets `{"id", "error"}` in its place."""
        if len(body.records) > MAX_RECORDS:
            raise HTTPException(413, f"a request may have {MAX_RECORDS} records")
        try:
            reply = batcher.submit(body.records)
        except QueueFull:
            message = f"the queue holds {MAX_QUEUED:,} records and is full"
            raise HTTPException(429, message, {"Retry-After": "1"}) from None
        # The body has been read, so the next thing to arrive is the client's departure.
        gone = asyncio.ensure_future(request.receive())
        await asyncio.wait([reply, gone], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        gone.cancel()
        return (
            Response(status_code=499)
            if reply.cancel()
            else _EscapedJSON({"results": reply.result()})
        )

    return app


class _SizeLimit:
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


def serve(detector: Detector, host: str, port: int, key: str | None) -> None:
    """Loads the model and then serves. At SIGTERM it answers what it has accepted, and stops."""
    app = make_app(detector, key, host)
    detector.score_each([_EXAMPLE])
    uvicorn.run(app, host=host, port=port)
