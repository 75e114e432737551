"""`Detector`: a language model and a trained head, from text to a likely first error."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from georeason_jax.backbone.model import WINDOW, Backbone, describe, not_finite
from georeason_jax.backbone.readout import Columns, read_token_states
from georeason_jax.backbone.source import ModelUnavailable, locate
from georeason_jax.checks import Reasoning
from georeason_jax.core.data import TOKENS, StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Result
from georeason_jax.core.runtime import between_blocks, on_tokens, refuse_forked, use_compile_cache
from georeason_jax.core.spool import windows
from georeason_jax.core.trace import Trace
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.readouts import readout
from georeason_jax.scoring.growing import Stream
from georeason_jax.scoring.lookup import CAUSAL, find_detector
from georeason_jax.scoring.origins import ADAPT, load_backbone
from georeason_jax.scoring.results import Plan, alike, judged, make_results
from georeason_jax.scoring.saving import Trained, load_trained, save_trained
from georeason_jax.scoring.votes import with_votes
from georeason_jax.states.exported import EXPORTED
from georeason_jax.text.finals import vote_groups
from georeason_jax.traces import BadRecord, ReadOptions, from_text, split_steps, trace_from_record
from georeason_jax.traces.options import DEFAULT_OPTIONS

Answer = str | Sequence[str]  # A text, or its steps.
Context = str | Sequence[str]  # A text, or passages.
_SMALLER = 'A model of 0.7 GB is enough for `--detector small`, or Detector.load("small").'
_LOADING = threading.Lock()


class Detector:
    """Says where an answer first goes wrong. Make one with `Detector.load`."""

    def __init__(self, trained: Trained, **backbone_options: Any) -> None:
        if trained.classifier.head.needs_labels or trained.profile is None:
            raise InputError(f"{trained.name} is for evaluation only; score with hazard or student")
        use_compile_cache()
        self.trained, self._backbone_options = trained, backbone_options
        self._backbone: Backbone | None = None

    @classmethod
    def load(
        cls, run: str | Path | None = None, head: str | None = None, **backbone_options: Any
    ) -> "Detector":
        """Opens a detector. Its language model is loaded at the first use.

        Args:
            run: A run, a saved detector, a hub id, or `default` or `small` for a bundled one.
            head: `hazard` (the default), `hazard_causal`, `student` or `linear_probe`.
            **backbone_options: `precision`, `shards` and `trust_remote_code` of `Backbone.load`,
                and `model` if the model's folder has moved. Here `auto` precision is the fastest
                that keeps decisions.
        """
        trained = load_trained(find_detector(run, head))
        if head == CAUSAL and _is_causal(trained):
            trained = replace(trained.growing(), name=head)
        if head not in (None, trained.name):
            raise InputError(f"{run} holds the detector {trained.name}, not {head}")
        return cls(trained, **backbone_options)

    @property
    def backbone(self) -> Backbone:
        with _LOADING:
            if self._backbone is None:
                options = self._backbone_options
                if options.get("precision", "auto") == "auto":
                    options = options | {"precision": "fastest"}
                try:
                    self._backbone = load_backbone(self.trained.origin, **options)
                except ModelUnavailable as error:
                    raise ModelUnavailable(f"{error} {_SMALLER}") from error
            return self._backbone

    @property
    def block(self) -> int:
        """The deepest block whose states it reads, counted from 1."""
        return max(readout(name).block or 0 for name in self.trained.classifier.columns)

    @property
    def judges_answers(self) -> bool:
        """Whether `p_answer_correct` comes from a head that was trained on outcomes."""
        return any(check.kind == "answer" for check in self.trained.checks)

    def score(
        self,
        prompt: str,
        steps_or_text: Answer,
        context: Context = (),
        reference: str | None = None,
    ) -> Result:
        """Scores one answer, given as a list of steps or as text to split.

        Args:
            context: The text that the answer should rest on, or a list of passages.
            reference: A right answer, final or worked.
        """
        return self.score_traces([_trace(prompt, steps_or_text, context, reference)])[0]

    def score_traces(self, traces: Iterable[Trace | Mapping[str, Any]]) -> list[Result]:
        """Scores traces or records together. Raises `InputError` if one cannot be scored."""
        results = []
        for window in windows(_items(traces, "traces"), WINDOW):
            for result in self.score_each(window):
                if isinstance(result, BadRecord):
                    raise InputError(result.message)
                results.append(result)
        return results

    def score_each(self, records: Iterable[Any]) -> list[Result | BadRecord]:
        """Like `score_traces`, with a `BadRecord` in place of each trace that cannot be scored."""
        refuse_forked()
        outcomes: dict[int, Any] = dict(enumerate(map(_as_trace, _items(records, "traces"))))
        plans = {
            index: Plan.of(self.trained, record)
            for index, record in outcomes.items()
            if isinstance(record, Trace)
        }
        columns = {}
        for index, read in self._read(plans) if plans else ():
            if isinstance(read, InputError):
                trace = plans[index].trace
                outcomes[index] = BadRecord(trace.id, f"{describe(trace, index)}: {read}")
            else:
                columns[index] = read
        for group, _ in alike({index: plans[index] for index in columns}):
            data = StepData.of([columns[index] for index in group])
            outcomes.update(zip(group, judged(self.trained, group.values(), data), strict=True))
        return list(outcomes.values())

    def _read(self, plans: Mapping[int, Plan]) -> Iterator[tuple[int, Columns | InputError]]:
        backbone, encoded = self.backbone, {}
        for index, plan in plans.items():
            try:
                [tokens] = backbone.encoder.encode([plan.read.without_blanks()])
                if problem := backbone.cannot_read(tokens):
                    raise InputError(problem)
                encoded[index] = tokens
            except InputError as error:
                yield index, error
        done, total = 0.0, sum(len(each.tokens) for each in encoded.values())
        pause, report = between_blocks.get(), on_tokens.get()

        def advance(tokens: float) -> None:
            nonlocal done
            done += tokens
            if report:
                report(min(done, total), total)
            if pause:
                pause()

        if encoded:
            advance(0)
        for group, wanted in alike({index: plans[index] for index in encoded}):
            indices = list(group)
            for place, columns in backbone.run([encoded[i] for i in indices], wanted, advance):
                index, problem = indices[place], not_finite(columns)
                counted = columns | {TOKENS: encoded[index].counts}
                yield index, InputError(problem) if problem else counted

    def expect_little(self) -> None:
        """Says that one short input is coming, so that the model need not be held whole."""
        self.backbone.expect_one_pack()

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
        classifier = self.trained.classifier.fallback or self.trained.classifier
        readouts = [readout(name) for name in classifier.columns]
        self.check_states(model, block, np.shape(hidden)[-1])
        if any(each.reads_logits for each in readouts):
            raise InputError('this detector also reads logits; load one with head="hazard_causal"')
        if len(spans) != len(trace.steps):
            raise InputError(f"got {len(spans)} spans for {len(trace.steps)} steps; give one each")
        columns = read_token_states(hidden, np.asarray(spans)[trace.written_steps], readouts)
        trained = replace(self.trained, checks=(Reasoning(classifier),))
        return make_results(trained, [trace], StepData.of([columns]))[0]

    def check_states(self, model: str, block: int, width: int) -> None:
        """Refuses states of an answer that this detector cannot read."""
        origin = self.trained.origin
        if any(readout(name).branch for name in self.trained.classifier.columns):
            raise InputError(
                "this detector asks its model about each step, which states of the answer alone "
                'do not show; use Detector.load("small"), or train one on your model'
            )
        name = str(Path(model).resolve()) if Path(model).is_dir() else model
        if (Path(name) / "config.json").is_file() and locate(name).content == origin.content:
            name = origin.model
        known = origin.model != EXPORTED  # Exported states name no model and no block.
        if width != origin.width or (known and (name, block) != (origin.model, self.block)):
            raise InputError(
                f"the detector reads block {self.block} of {origin.model} (width {origin.width}), "
                f"not block {block} of {model} (width {width}). {ADAPT}"
            )

    def rank(
        self,
        prompt: str,
        answers: Sequence[Answer],
        context: Context = (),
        reference: str | None = None,
    ) -> list[tuple[int, Result]]:
        """Each answer's index and result, the likeliest to be right first.

        Answers that agree support each other. The prompt is computed once. An empty answer comes
        last, with no steps.
        """
        answers = list(_items(answers, "answers"))
        traces = {
            index: _trace(prompt, answer, context, reference)
            for index, answer in enumerate(answers)
            if _has_steps(answer)
        }
        ranked = list(zip(traces, self.score_traces(traces.values()), strict=True))
        chances = [result.p_answer_correct for _, result in ranked]
        merits = with_votes(np.array(chances), vote_groups(t.text for t in traces.values()))
        empty = Result("", prompt, (), None, 1.0, False)
        return [
            *(ranked[place] for place in np.argsort(-merits, kind="stable")),
            *((index, empty) for index in range(len(answers)) if index not in traces),
        ]

    def stream(self, prompt: str, context: Context = (), reference: str | None = None) -> Stream:
        """Starts an answer whose steps are scored as they are added."""
        self.check_causal()
        return Stream(self.trained, self.backbone, _trace(prompt, ["."], context, reference))

    def check_causal(self) -> None:
        """Refuses to score a growing answer with a detector that looks ahead."""
        if not _is_causal(self.trained):
            raise InputError('this detector reads later steps; load one with head="hazard_causal"')

    def save(self, folder: str | Path) -> None:
        """Writes JSON and safetensors. An existing detector is never overwritten."""
        save_trained(self.trained, Path(folder))

    def push_to_hub(self, repo_id: str, private: bool = True) -> None:
        """Uploads the detector, so that `Detector.load(repo_id)` finds it."""
        from huggingface_hub import create_repo, upload_folder

        with tempfile.TemporaryDirectory() as folder:
            self.save(folder)
            # A bare name gets its owner from the hub.
            repo_id = create_repo(repo_id, private=private, exist_ok=True).repo_id
            upload_folder(repo_id=repo_id, folder_path=folder)

    def __getstate__(self) -> dict[str, Any]:
        # `datasets.map` fingerprints its function by pickling it; the model is not part of that.
        return vars(self) | {"_backbone": None}

    def __repr__(self) -> str:
        return f"Detector({self.trained.name} on block {self.block} of {self.trained.origin.model})"


def _is_causal(trained: Trained) -> bool:
    return isinstance(head := trained.classifier.head, Hazard) and head.causal


def _trace(prompt: str, answer: Answer, context: Context, reference: str | None) -> Trace:
    make: Any = from_text if isinstance(answer, str) else Trace
    return make(prompt, answer, context=context, reference=reference)


def _has_steps(answer: Answer | None) -> bool:
    return bool(split_steps(answer) if isinstance(answer, str) else "".join(answer or ()).strip())


def _items(items: Iterable[Any], what: str) -> Iterable[Any]:
    if isinstance(items, str | bytes | Mapping | Trace):
        raise InputError(f"give a list of {what}, not one {type(items).__name__}")
    return items


def _as_trace(record: Any) -> Trace | BadRecord:
    if isinstance(record, Trace | BadRecord):
        return record
    try:
        return trace_from_record(record, labels=False)
    except InputError as error:
        name = record.get("id") if isinstance(record, Mapping) else None
        return BadRecord("" if name is None else str(name), str(error))
