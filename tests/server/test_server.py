import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import support
from fake_detector import FakeDetector, served, wait_until
from fastapi.testclient import TestClient

from georeason_jax import Detector, InputError
from georeason_jax.server import app
from georeason_jax.traces import to_record

TRACES = support.marked_traces(32, seed=1)
RECORDS = [to_record(trace) for trace in TRACES]
LOCAL = "http://127.0.0.1"
JSON = {"Content-Type": "application/json"}
SHORT = {"prompt": "Q", "response": "A."}
LONG = {"prompt": "SLOW", "response": "Words. " * 1000}


def post(url, records):
    return httpx.post(f"{url}/v1/score", json={"records": records}, timeout=120)


@pytest.mark.slow
def test_concurrent_clients_get_the_batch_s_scores_beside_bad_records(server, run):
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda r: post(server, [{"id": "bad"}, r, 7]).json(), RECORDS))
    for reply, expected in zip(replies, Detector.load(run).score_traces(TRACES), strict=True):
        bad, line, worse = reply["results"]
        assert (line["id"], line["first_error"]) == (expected.id, expected.first_error)
        assert line["p_error"] == pytest.approx(expected.p_error, abs=1e-4)
        assert (bad["id"], "error" in bad, "error" in worse) == ("bad", True, True)
    assert httpx.get(f"{server}/health").json()["status"] == "ok"
    assert "/v1/score" in httpx.get(f"{server}/openapi.json").json()["paths"]


def test_limits_get_413_and_429(monkeypatch):
    monkeypatch.setattr(app, "MAX_QUEUED", 2)
    client = TestClient(app.make_app(FakeDetector()), LOCAL)

    def status(**request):
        return client.post("/v1/score", headers=JSON, **request).status_code

    assert status(json={"records": RECORDS[:2]}) == 200
    assert status(json={"records": RECORDS[:3]}) == 429
    assert status(json={"records": [{}] * 257}) == 413
    assert status(content=b" " * 8_000_001) == 413
    assert status(content=iter([b" " * 1_000_000] * 9)) == 413  # With no stated length.
    assert status(content=b"{") == 422


def test_beyond_loopback_a_key_is_needed():
    detector, body = FakeDetector(), {"records": RECORDS[:1]}
    with pytest.raises(InputError, match="GEOREASON_API_KEY"):
        app.make_app(detector, host="0.0.0.0")
    assert TestClient(app.make_app(detector), "http://elsewhere").get("/health").status_code == 400
    client = TestClient(app.make_app(detector, "secret", "0.0.0.0"))
    headers = [{}, {"Authorization": "Bearer guess"}, {"Authorization": "Bearer secret"}]
    statuses = [client.post("/v1/score", json=body, headers=h).status_code for h in headers]
    assert statuses == [401, 401, 200]
    queries = {"query": ["Q A."], "prompts": ["Q "]}
    logins = [None, ("any", "guess"), ("any", "secret")]
    statuses = [client.post("/get_reward", json=queries, auth=a).status_code for a in logins]
    assert statuses == [401, 401, 200]
    assert client.post("/check", json=SHORT).status_code == 401


@pytest.mark.slow
def test_sigterm_finishes_what_was_accepted(run):
    records = [to_record(trace) for trace in support.marked_traces(200, seed=2)]
    with support.serving(run) as (url, process), ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(post, url, records) for _ in range(2)]
        while httpx.get(f"{url}/health").json()["queued"] < 400 and not any(
            reply.done() for reply in replies
        ):
            time.sleep(0.002)
        process.send_signal(signal.SIGTERM)
        assert [len(reply.result().json()["results"]) for reply in replies] == [200, 200]
        assert process.wait(60) in (0, -signal.SIGTERM)


def upload(url, body, sent=None):
    """A connection on which a request, or its first `sent` bytes, has gone out."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=20)
    head = "POST /v1/score HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body[:sent]}".encode())
    return connection


def test_a_long_record_blocks_nobody_shows_in_health_and_stops_when_its_client_leaves():
    with served(detector := FakeDetector()) as (url, _):
        with upload(url, json.dumps({"records": [LONG]})):
            wait_until(lambda: detector.holding)
            assert "p_error" in post(url, [SHORT]).json()["results"][0]
            time.sleep(0.1)
            health = httpx.get(f"{url}/health").json()
            assert (health["queued"], health["running"], health["judges_answers"]) == (1, 1, True)
            assert health["busy_seconds"] > 0
        wait_until(lambda: not detector.holding)
        assert httpx.get(f"{url}/health").json()["queued"] == 0
    assert [trace.prompt for trace in detector.scored] == ["Q"]


def test_a_stop_waits_for_accepted_work_and_not_for_a_stalled_upload(monkeypatch):
    monkeypatch.setattr(app, "_GRACE_SECONDS", 0.1)
    detector, body = FakeDetector(), json.dumps({"records": [LONG]})
    with served(detector) as (url, server), upload(url, body, 9) as stalled:
        with upload(url, body) as whole:
            wait_until(lambda: detector.holding)
            server.should_exit = True  # As SIGTERM sets it.
            time.sleep(0.8)
            detector.release.set()
            assert whole.recv(12) == b"HTTP/1.1 200"
        assert stalled.recv(1) == b""


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("value", ["NaN", "-Infinity", '"\\ud83d"', nested(900), "1e999"], ids=len)
@pytest.mark.parametrize("field", ["id", "prompt", "response", "steps", "history", "reference"])
def test_an_odd_value_spoils_at_most_its_own_record(field, value):
    value = f'[{{"role": "user", "content": {value}}}]' if field == "history" else value
    good = json.dumps(SHORT)
    body = f'{{"records": [{good}, {good[:-1]}, "{field}": {value}}}, {good}]}}'
    client = TestClient(app.make_app(FakeDetector()), LOCAL)
    before, _, after = client.post("/v1/score", content=body, headers=JSON).json()["results"]
    assert before == after
    assert "p_error" in before
    assert client.get("/health").json()["failed"] == 0


@pytest.mark.parametrize("path", ["/v1/score", "/get_reward", "/check"])
def test_an_odd_body_is_refused_with_a_message(path):
    client = TestClient(app.make_app(FakeDetector()), LOCAL)
    values = ["NaN", nested(900), nested(200_000), '{"\\ud83d": NaN}', "9" * 5000]
    for body in [*values, *(f'{{"records": {{"a": {v}}}, "query": {v}}}' for v in values)]:
        reply = client.post(path, content=body, headers=JSON)
        assert reply.status_code in (400, 422)
        assert len(reply.json()["detail"]) < 200


def test_a_fault_of_the_server_is_counted_and_spoils_one_record():
    client = TestClient(app.make_app(FakeDetector()), LOCAL)
    records = [SHORT, {"id": 7, "prompt": "CRASH", "response": "A."}, SHORT]
    lines = client.post("/v1/score", json={"records": records}).json()["results"]
    assert ["error" in line for line in lines] == [False, True, False]
    assert (lines[1]["id"], client.get("/health").json()["failed"]) == ("7", 1)
