"""The HTTP interface of one detector."""

import asyncio
import json
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from georeason_jax.core import reward_rules
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Result
from georeason_jax.report.pages import api_page, form_page, form_result
from georeason_jax.scoring import Detector
from georeason_jax.scoring.lines import Line, as_line
from georeason_jax.server.guards import SizeLimit, check_key, is_loopback
from georeason_jax.server.openrlhf import Queries, Rewards
from georeason_jax.server.scheduling import Job, QueueFull, Scheduler, count_records

MAX_RECORDS = 256
MAX_QUEUED = 1024
_TICK_SECONDS = 0.25
_GRACE_SECONDS = 3  # At a stop, for uploads to end and for the last replies to be fetched.
_EXAMPLE = {"prompt": "What is 17 * 24?", "steps": ["17 * 20 = 340.", "17 * 4 = 78."]}


class Records(BaseModel):
    records: list[Any] = Field(description="Each is a line of a file.", examples=[[_EXAMPLE]])


class Results(BaseModel):
    results: list[dict[str, Any]] = Field(description="Each is a line of `score --json`.")


class Health(BaseModel):
    status: str = Field(description="Always `ok`.")
    model: str = Field(description="The language model.")
    judges_answers: bool = Field(description="Whether the detector was trained on outcomes.")
    queued: int = Field(description="Records that are accepted and not yet answered.")
    running: int = Field(description="Those of them that are in the model.")
    busy_seconds: float = Field(description="How long the oldest pass has run.")
    failed: int = Field(description="Records on which the server itself failed, since it started.")


class _EscapedJSON(JSONResponse):
    """A bad record's message may quote text that UTF-8 cannot hold."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def make_app(detector: Detector, key: str | None = None, host: str = "127.0.0.1") -> FastAPI:
    """With a `key`, scoring needs it as a bearer token. Without one, `host` must be loopback."""
    if not key and not is_loopback(host):
        raise InputError(f"other machines can reach {host}; set GEOREASON_API_KEY first")
    summary = "Where does an answer first go wrong?"
    app = FastAPI(title="GeoReason", summary=summary, docs_url=None, redoc_url=None)
    scheduler = app.state.scheduler = Scheduler(detector.score_each, MAX_QUEUED)
    if not key:  # Or a web page could reach it, under a name of its own that points here.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[host, f"[{host}]", "localhost"])
    app.add_middleware(SizeLimit)
    app.add_exception_handler(RequestValidationError, _refusal)
    app.add_exception_handler(InputError, _refusal)

    async def authorised(request: Request) -> None:
        if key:
            check_key(key, request)

    keyed = [Depends(authorised)]

    @app.post("/v1/score", response_model=Results, dependencies=keyed)
    async def score(body: Records, request: Request) -> Response:
        """A record that cannot be scored gets `{"id", "error"}` in its place."""
        return _EscapedJSON({"results": await _lines(request, body.records)})

    @app.post("/get_reward", dependencies=keyed)
    async def get_reward(body: Queries, request: Request) -> Rewards:
        """OpenRLHF's remote reward model. An answer that cannot be read gets 0."""
        records = await asyncio.to_thread(body.records)
        if not detector.judges_answers and any(map(reward_rules.lacks_reference, records)):
            raise InputError(f"{reward_rules.NO_JUDGE} in `labels`")
        lines = await _lines(request, records)
        if controls := reward_rules.controls(records, lines):
            reward_rules.check_controls(await _lines(request, controls))
        return Rewards(rewards=reward_rules.paid(lines))

    @app.get("/health")
    async def health() -> Health:
        """The detector and its load. It needs no key."""
        jobs, now = scheduler.unanswered(), time.monotonic()
        return Health(
            status="ok",
            model=detector.trained.origin.model,
            judges_answers=detector.judges_answers,
            queued=count_records(jobs),
            running=count_records([job for job in jobs if job.began]),
            busy_seconds=round(max((now - (job.began or now) for job in jobs), default=0), 1),
            failed=scheduler.failed,
        )

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(form_page(needs_key=bool(key)))

    @app.post("/check", include_in_schema=False, dependencies=keyed)
    async def check(record: dict[str, str], request: Request) -> Response:
        job = await _submit(request, [{name: text for name, text in record.items() if text}])
        return StreamingResponse(_form_news(job), media_type="application/x-ndjson")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(api_page(app.openapi()))

    return app


def _refusal(_: Request, error: Exception) -> Response:
    """Names the fault without quoting the request, which JSON may be unable to hold."""
    message = str(error) if isinstance(error, InputError) else ""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        message = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return _EscapedJSON({"detail": message}, 422)


async def _submit(request: Request, records: Sequence[Any]) -> Job:
    if len(records) > MAX_RECORDS:
        raise HTTPException(413, f"a request may have {MAX_RECORDS} records")
    try:
        return request.app.state.scheduler.submit(records, len(await request.body()))
    except QueueFull:
        message = f"the queue holds {MAX_QUEUED:,} records and is full"
        raise HTTPException(429, message, {"Retry-After": "1"}) from None


async def _lines(request: Request, records: Sequence[Any]) -> list[Line]:
    """The records' results, unless the client leaves first."""
    reply = asyncio.wrap_future((await _submit(request, records)).reply)
    # The body has been read, so the next thing to arrive is the client's departure.
    gone = asyncio.ensure_future(request.receive())
    await asyncio.wait([reply, gone], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
    gone.cancel()
    if reply.cancel():
        raise HTTPException(499, "the client left")
    return [as_line(outcome) for outcome in reply.result()]


async def _form_news(job: Job) -> AsyncIterator[str]:
    """For the form, lines of JSON: the progress, and at last the drawn result or an error."""
    reply = asyncio.wrap_future(job.reply)
    try:
        while (await asyncio.wait([reply], timeout=_TICK_SECONDS))[1]:
            began, done = job.began, job.done
            left = began and done and (time.monotonic() - began) * (1 - done) / done
            yield json.dumps({"done": began and done, "seconds_left": left}) + "\n"
    finally:
        reply.cancel()
    [outcome] = reply.result()
    if isinstance(outcome, Result):
        yield json.dumps({"html": await asyncio.to_thread(form_result, outcome)}) + "\n"
    else:
        cause = outcome.message.removeprefix(f"trace {outcome.id!r}: ")  # The form shows no id.
        yield json.dumps({"error": f"This could not be checked: {cause}."}) + "\n"


class Server(uvicorn.Server):
    """At a stop it answers what it has accepted, and then drops clients that merely stall."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        app: Any = self.config.app
        closing, busy = asyncio.ensure_future(super().shutdown(sockets)), time.monotonic()
        while (await asyncio.wait([closing], timeout=_TICK_SECONDS))[1]:
            if app.state.scheduler.unanswered():
                busy = time.monotonic()
            elif time.monotonic() - busy > _GRACE_SECONDS:
                for connection in list(self.server_state.connections):
                    connection.transport.abort()
        await closing


def serve(detector: Detector, host: str, port: int, key: str | None) -> None:
    """Loads the model and then serves, until SIGTERM or Ctrl-C."""
    app = make_app(detector, key, host)
    detector.score_each([_EXAMPLE])
    with suppress(KeyboardInterrupt):
        Server(uvicorn.Config(app, host=host, port=port)).run()
