"""A detector's scores as rewards, for TRL's trainers and for verl."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from georeason_jax.core import reward_rules
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import plain
from georeason_jax.core.spool import windows

if TYPE_CHECKING:
    from georeason_jax.scoring import Detector

# JAX would take three quarters of a GPU as it starts, and leave the trainer none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_RECORDS_A_REQUEST = 64
_WAITS = (1, 2, 4, 8, 16, 32, 64)  # Seconds before each new try at a busy server.

Line = dict[str, Any]


class Reward:
    """A reward function for `GRPOTrainer(reward_funcs=...)`: P(the answer is right), from 0 to 1.

    An empty or unreadable completion gets 0. An unreadable prompt, or a server that cannot be
    reached, raises instead, since a batch of zeros would pass for a result.

    Args:
        detector: A `Detector`, anything that `Detector.load` takes, or the URL of
            `georeason serve`.
        key: The server's key. By default, `GEOREASON_API_KEY`.
        reference: The trainer's column that holds a right answer, final or worked.
        context: The trainer's column that holds the text that an answer should rest on.
    """

    __name__ = "georeason"  # TRL logs a reward under this.

    def __init__(
        self,
        detector: "Detector | str | Path | None" = None,
        key: str | None = None,
        *,
        reference: str | None = None,
        context: str | None = None,
    ) -> None:
        named = {"reference": reference, "context": context}
        self._columns = {field: column for field, column in named.items() if column}
        self._scorer: _Served | _Local
        if isinstance(detector, str) and detector.startswith(("http://", "https://")):
            self._scorer = _Served(detector, key or os.environ.get("GEOREASON_API_KEY"))
        else:
            self._scorer = _Local(detector)

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float]:
        """Prompts and completions are each a text or a list of messages."""
        return self._pay(self._records(prompts, completions, columns))

    def steps(
        self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[list[Line]]:
        """For each step of each completion: `text`, `span`, and P(it is right) as `reward`."""
        return [
            [
                {"text": step["text"], "span": step["span"], "reward": 1 - step["p_step_wrong"]}
                for step in line.get("steps", ())
            ]
            for line in self._lines(self._records(prompts, completions, columns))
        ]

    def compute_score(
        self,
        data_source: str,
        solution_str: str,
        ground_truth: Any = None,
        extra_info: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> float:
        """verl's custom reward function. verl passes no prompt, so `extra_info` must hold it.

        The reference is `ground_truth`. Columns that were named are keys of `extra_info`.
        """
        columns = {name: [value] for name, value in (extra_info or {}).items()}
        if columns.get("question", [None])[0] is None:
            raise InputError('put each row\'s prompt in extra_info["question"]')
        if ground_truth is not None and "reference" in self._columns:
            columns.setdefault(self._columns["reference"], [ground_truth])
        [record] = self._records(columns["question"], [solution_str], columns)
        return self._pay([{"reference": plain(ground_truth)} | record])[0]

    def _records(
        self, prompts: Sequence[Any], completions: Sequence[Any], columns: Mapping[str, Any]
    ) -> list[Line]:
        fields = {"prompt": prompts, "response": completions}
        for field, name in self._columns.items():
            if name not in columns:
                raise InputError(
                    f"there is no column {name!r} for the {field}; the call has "
                    f"{', '.join(map(repr, columns)) or 'only prompts and completions'}"
                )
            fields[field] = columns[name]
        for field, values in fields.items():
            if isinstance(values, str) or len(values) != len(completions):
                raise InputError(f"give lists, with one {field} for each completion")
        rows = zip(*fields.values(), strict=True)
        return [plain(dict(zip(fields, row, strict=True))) for row in rows]

    def _pay(self, records: Sequence[Line]) -> list[float]:
        if any(map(reward_rules.lacks_reference, records)) and not self._scorer.judges_answers:
            raise InputError(
                f'{reward_rules.NO_JUDGE}, as in Reward(..., reference="solution"). '
                "`Reward.steps` works without one."
            )
        return reward_rules.paid(self._lines(records))

    def _lines(self, records: Sequence[Line]) -> list[Line]:
        lines = self._scorer.lines(records)
        if controls := reward_rules.controls(records, lines):
            reward_rules.check_controls(self._scorer.lines(controls))
        return lines


class _Local:
    """A detector in the trainer's process."""

    def __init__(self, detector: "Detector | str | Path | None") -> None:
        import jax

        from georeason_jax.scoring import Detector

        if (gpu := _own_gpu()) is not None:
            for setting in ("jax_cuda_visible_devices", "jax_rocm_visible_devices"):
                if jax.config.values[setting] == "all":
                    jax.config.update(setting, str(gpu))
        if detector is None or isinstance(detector, str | Path):
            detector = Detector.load(detector)
        self._detector, self.judges_answers = detector, detector.judges_answers

    def lines(self, records: Sequence[Any]) -> list[Line]:
        import jax

        from georeason_jax.scoring.lines import score_lines

        if _own_gpu() is not None and sum(d.platform == "gpu" for d in jax.local_devices()) > 1:
            raise InputError(
                "JAX holds several GPUs in this rank, and would load the model on each. Make the "
                "Reward before anything starts JAX, and give it the detector's name."
            )
        return score_lines(self._detector, records)


def _own_gpu() -> int | None:
    """This rank's place among the visible GPUs, under torchrun, accelerate or DeepSpeed."""
    if (rank := int(os.environ.get("LOCAL_RANK") or -1)) < 0:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    # A launcher may have left each rank only its own.
    return rank % (visible.count(",") + 1) if visible else rank


class _Served:
    """A detector behind `georeason serve`."""

    def __init__(self, url: str, key: str | None) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {key}"} if key else {}

    @cached_property
    def judges_answers(self) -> bool:
        reply = httpx.get(f"{self._url}/health", headers=self._headers, timeout=None)
        return reply.raise_for_status().json()["judges_answers"]

    def lines(self, records: Sequence[Any]) -> list[Line]:
        with httpx.Client(headers=self._headers, timeout=None) as client:
            parts, url = windows(records, _RECORDS_A_REQUEST), f"{self._url}/v1/score"
            return [line for part in parts for line in _post(client, url, part)]


def _post(client: httpx.Client, url: str, records: list[Any]) -> list[Line]:
    # Escaped, so that half of a surrogate pair spoils one record and not the request.
    body = json.dumps({"records": records}, default=str)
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
