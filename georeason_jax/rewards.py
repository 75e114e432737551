"""A detector's scores as rewards, for TRL's trainers and for verl."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from georeason_jax.core.errors import InputError
from georeason_jax.core.spool import windows

if TYPE_CHECKING:
    from georeason_jax.scoring import Detector

# JAX would take three quarters of a GPU as it starts, and leave the trainer none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

LOWEST = 0.0
_RECORDS_A_REQUEST = 64
_WAITS = (1, 2, 4, 8, 16, 32, 64)  # Seconds before each new try at a busy server.

Line = dict[str, Any]


class Reward:
    """A reward function for `GRPOTrainer(reward_funcs=...)`: P(the answer is right), from 0 to 1.

    An empty or unreadable completion gets 0. A server that cannot be reached raises instead, since
    a batch of zeros would pass for a result.

    Args:
        detector: A `Detector`, anything that `Detector.load` takes, or the URL of
            `georeason serve`.
        key: The server's key. By default, `GEOREASON_API_KEY`.
    """

    __name__ = "georeason"  # TRL logs a reward under this.

    def __init__(
        self, detector: "Detector | str | Path | None" = None, key: str | None = None
    ) -> None:
        if isinstance(detector, str) and detector.startswith(("http://", "https://")):
            key = key or os.environ.get("GEOREASON_API_KEY")
            self._score = partial(_ask, f"{detector.rstrip('/')}/v1/score", key)
            return
        from georeason_jax.scoring import Detector
        from georeason_jax.scoring.lines import score_lines

        loaded = detector if isinstance(detector, Detector) else Detector.load(detector)
        self._score = partial(score_lines, loaded)

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **_: Any) -> list[float]:
        """Prompts and completions are each a text or a list of messages."""
        return [line.get("p_answer_correct", LOWEST) for line in self._lines(prompts, completions)]

    def steps(self, prompts: Sequence[Any], completions: Sequence[Any]) -> list[list[Line]]:
        """For each step of each completion: `text`, `span`, and P(it is right) as `reward`."""
        return [
            [
                {"text": step["text"], "span": step["span"], "reward": 1 - step["p_step_wrong"]}
                for step in line.get("steps", ())
            ]
            for line in self._lines(prompts, completions)
        ]

    def compute_score(
        self,
        data_source: str,
        solution_str: str,
        ground_truth: Any = None,
        extra_info: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> float:
        """verl's custom reward function. verl passes no prompt, so `extra_info` must hold it."""
        if (prompt := (extra_info or {}).get("question")) is None:
            raise InputError('put each row\'s prompt in extra_info["question"]')
        return self([prompt], [solution_str])[0]

    def _lines(self, prompts: Sequence[Any], completions: Sequence[Any]) -> list[Line]:
        pairs = zip(prompts, completions, strict=True)
        return self._score([{"prompt": prompt, "response": answer} for prompt, answer in pairs])


def _ask(url: str, key: str | None, records: Sequence[Any]) -> list[Line]:
    headers = {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {key}"} if key else {}
    )
    with httpx.Client(headers=headers, timeout=None) as client:
        parts = windows(records, _RECORDS_A_REQUEST)
        return [line for part in parts for line in _post(client, url, part)]


def _post(client: httpx.Client, url: str, records: list[Any]) -> list[Line]:
    # Escaped, so that half of a surrogate pair spoils one record and not the request.
    body = json.dumps({"records": records})
    for wait in (0, *_WAITS):
        time.sleep(wait)
        if (reply := client.post(url, content=body)).status_code != httpx.codes.TOO_MANY_REQUESTS:
            break
    if reply.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
        if len(records) == 1:
            return [{"error": "it is too large for the server"}]
        half = len(records) // 2
        return _post(client, url, records[:half]) + _post(client, url, records[half:])
    return reply.raise_for_status().json()["results"]
