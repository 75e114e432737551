"""`Detector`: a language model and a trained head, from text to a likely first error."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from georeason_jax.backbone.model import WINDOW, Backbone, check_finite, describe
from georeason_jax.core.columns import block_of, kind_of
from georeason_jax.core.data import TOKENS, Origin, StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Result
from georeason_jax.core.runtime import use_compile_cache
from georeason_jax.core.trace import Trace
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.pipeline.locations import find_detector
from georeason_jax.pipeline.results import make_results
from georeason_jax.pipeline.saving import Trained, load_trained, save_trained
from georeason_jax.pipeline.stream import Stream
from georeason_jax.states.exported import EXPORTED, pool_tokens
from georeason_jax.traces import BadRecord, ReadOptions, from_text, trace_from_record
from georeason_jax.traces.options import DEFAULT_OPTIONS

Answer = str | Sequence[str]
_ADAPT = "Move it to that model with `georeason adapt`."


def check_origin(trained: Origin, given: Origin) -> None:
    """Refuses states of another model or text format. Precision may differ."""
    if (trained.weights, trained.width) != (given.weights, given.width):
        raise InputError(
            f"the detector reads {trained.model} ({trained.weights[:8] or trained.width}), not "
            f"{given.model} ({given.weights[:8] or given.width}). {_ADAPT}"
        )
    if trained.text_format != given.text_format:
        raise InputError(f"{given.model} now has another chat template than in training. {_ADAPT}")


def load_backbone(origin: Origin, model: str | Path | None = None, **options: Any) -> Backbone:
    """The model that a detector was trained on. `model` says where it is now."""
    if origin.model == EXPORTED:
        raise InputError("this detector was trained on exported states, so it needs such states")
    revision = origin.revision if model in (None, origin.model) else None
    backbone = Backbone.load(model or origin.model, revision=revision, **options)
    check_origin(origin, backbone.origin)
    return backbone


class Detector:
    """Says where an answer first goes wrong. Make one with `Detector.load`."""

    def __init__(self, trained: Trained, **backbone_options: Any) -> None:
        if trained.fitted.head.needs_labels or trained.profile is None:
            raise InputError(f"{trained.name} is for evaluation only; score with hazard or student")
        use_compile_cache()
        self.trained, self._backbone_options = trained, backbone_options

    @classmethod
    def load(
        cls, run: str | Path | None = None, head: str | None = None, **backbone_options: Any
    ) -> "Detector":
        """Opens a detector. Its language model is loaded at the first use.

        Args:
            run: A run, a saved detector or a hub id. By default, the bundled detector.
            head: `hazard` (the default), `hazard_causal`, `student` or `linear_probe`.
            **backbone_options: `precision`, `shards` and `trust_remote_code` of `Backbone.load`,
                and `model` if the model's folder has moved.
        """
        trained = load_trained(find_detector(run, head))
        if head not in (None, trained.name):
            raise InputError(f"{run} holds the detector {trained.name}, not {head}")
        return cls(trained, **backbone_options)

    @cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self.trained.origin, **self._backbone_options)

    @property
    def block(self) -> int:
        """The block that it reads, counted from 1."""
        return max(block_of(name) or 0 for name in self.trained.fitted.columns)

    def score(self, prompt: str, steps_or_text: Answer) -> Result:
        """Scores one answer, given as a list of steps or as text to split."""
        return self.score_traces([_trace(prompt, steps_or_text)])[0]

    def score_traces(self, traces: Sequence[Trace]) -> list[Result]:
        """Scores many traces together. Raises `InputError` if one cannot be read to its end."""
        results = []
        for start in range(0, len(traces), WINDOW):
            for result in self.score_each(traces[start : start + WINDOW]):
                if isinstance(result, BadRecord):
                    raise InputError(result.message)
                results.append(result)
        return results

    def score_each(self, records: Sequence[Trace | BadRecord]) -> list[Result | BadRecord]:
        """Like `score_traces`, with a `BadRecord` in place of each trace that cannot be scored."""
        outcomes: dict[int, Any] = dict(enumerate(records))
        traces = {i: record for i, record in enumerate(records) if isinstance(record, Trace)}
        if not traces:
            return list(outcomes.values())
        encoded = self.backbone.encoder.encode([t.without_blanks() for t in traces.values()])
        readable = []
        for (index, trace), tokens in zip(traces.items(), encoded, strict=True):
            if problem := self.backbone.cannot_read(tokens):
                outcomes[index] = BadRecord(trace.id, f"{describe(trace, index)}: {problem}")
            else:
                readable.append((index, tokens))
        columns = {}
        for place, pooled in self.backbone.run(
            [t for _, t in readable], self.trained.fitted.columns
        ):
            index, tokens = readable[place]
            try:
                check_finite(pooled, traces[index])
                columns[index] = pooled | {TOKENS: tokens.counts}
            except InputError as error:
                outcomes[index] = BadRecord(traces[index].id, str(error))
        if columns:
            data = StepData.of(list(columns.values()))
            results = make_results(self.trained, [traces[index] for index in columns], data)
            outcomes.update(zip(columns, results, strict=True))
        return list(outcomes.values())

    def score_columns(
        self, batch: Mapping[str, Sequence[Any]], options: ReadOptions = DEFAULT_OPTIONS
    ) -> dict[str, list[Any]]:
        """For `dataset.map(detector.score_columns, batched=True)`.

        Adds `predicted_first_error` (-1 when not flagged), `p_error`, `p_first_error` and
        `unfamiliar`.
        """
        names = list(batch)
        rows = [
            dict(zip(names, row, strict=True))
            for row in zip(*(batch[n] for n in names), strict=True)
        ]
        results = self.score_traces([trace_from_record(row, options, labels=False) for row in rows])
        return {
            "predicted_first_error": [
                -1 if r.first_error is None else r.first_error for r in results
            ],
            "p_error": [r.p_error for r in results],
            "p_first_error": [[step.p_first_error for step in r.steps] for r in results],
            "unfamiliar": [r.unfamiliar for r in results],
        }

    def score_states(
        self, trace: Trace, hidden: Any, spans: Any, *, model: str, block: int
    ) -> Result:
        """Scores token states that the caller already has, without loading the language model.

        One block's states do not show what the model expected, so slips are not looked for.

        Args:
            trace: The text, for the result.
            hidden: `(tokens, width)`, the residual stream after `block`.
            spans: `(steps, 2)`, each step's `[start, stop)` in those tokens.
            model: The model's id or folder, which must be the detector's.
            block: Counted from 1; it must be `self.block`.
        """
        origin, width = self.trained.origin, np.shape(hidden)[-1]
        name = str(Path(model).resolve()) if Path(model).is_dir() else model
        if (name, block, width) != (origin.model, self.block, origin.width):
            raise InputError(
                f"the detector reads block {self.block} of {origin.model} (width {origin.width}), "
                f"not block {block} of {model} (width {width}). {_ADAPT}"
            )
        if len(spans) != len(trace.steps):
            raise InputError(f"got {len(spans)} spans for {len(trace.steps)} steps; give one each")
        fitted = self.trained.fitted.without_slips or self.trained.fitted
        poolings = [kind_of(name) for name in fitted.columns]
        columns = pool_tokens(hidden, np.asarray(spans)[trace.written_steps], poolings, block)
        return make_results(replace(self.trained, fitted=fitted), [trace], StepData.of([columns]))[
            0
        ]

    def rank(self, prompt: str, answers: Sequence[Answer]) -> list[tuple[int, Result]]:
        """Each answer's index and result, least risky first. The prompt is computed once."""
        results = self.score_traces([_trace(prompt, answer) for answer in answers])
        return sorted(enumerate(results), key=lambda pair: pair[1].p_error)

    def stream(self, prompt: str) -> Stream:
        """Starts an answer whose steps are scored as they are added."""
        head = self.trained.fitted.head
        if not (isinstance(head, Hazard) and head.causal):
            raise InputError('this detector reads later steps; load one with head="hazard_causal"')
        return Stream(self.trained, self.backbone, prompt)

    def save(self, folder: str | Path) -> None:
        """Writes JSON and safetensors. An existing detector is never overwritten."""
        save_trained(self.trained, Path(folder))

    def push_to_hub(self, repo_id: str, private: bool = True) -> None:
        """Uploads the detector, so that `Detector.load(repo_id)` finds it."""
        from huggingface_hub import create_repo, upload_folder

        with tempfile.TemporaryDirectory() as folder:
            self.save(folder)
            create_repo(repo_id, private=private, exist_ok=True)
            upload_folder(repo_id=repo_id, folder_path=folder)

    def __getstate__(self) -> dict[str, Any]:
        # `datasets.map` fingerprints its function by pickling it; the model is not part of that.
        return {key: value for key, value in vars(self).items() if key != "backbone"}

    def __repr__(self) -> str:
        return f"Detector({self.trained.name} on block {self.block} of {self.trained.origin.model})"


def _trace(prompt: str, answer: Answer) -> Trace:
    return from_text(prompt, answer) if isinstance(answer, str) else Trace(prompt, answer)
