"""Watches transformers' `generate`, from the states that the generating model already has."""

import os
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from tokenizers.decoders import DecodeStream
from transformers import StoppingCriteria

from georeason_jax.backbone.layout import number_ids
from georeason_jax.backbone.readout import Columns, Predictions, as_numpy, read_token_states
from georeason_jax.backbone.tokens import token_spans
from georeason_jax.backbone.torch_engine import find_blocks
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Result
from georeason_jax.core.trace import Span, Trace
from georeason_jax.readouts import readout
from georeason_jax.scoring import Detector
from georeason_jax.scoring.results import make_results
from georeason_jax.states.exported import EXPORTED
from georeason_jax.traces import split_steps
from georeason_jax.traces.options import SplitMode

# JAX would take three quarters of a GPU as it starts, and leave the model none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# What ends each kind of block that is never split: maths, code and a tool's call.
_CLOSERS = ("$$", "\\]", "`" * 8, "~" * 8, "</tool_call>")
_ENVIRONMENT = re.compile(r"\\begin(\{\w+\*?\})")


def finished_steps(text: str, split: SplitMode) -> list[Span]:
    """The steps of a growing text that stay as they are, whether it goes on or closes a block."""
    closers = [*_CLOSERS, *(rf"\end{name}" for name in set(_ENVIRONMENT.findall(text)))]
    futures = [split_steps(f"{text}x\n{closer}", split) for closer in closers]
    rivals = zip(split_steps(text, split), *futures, strict=False)
    return [same[0] for same in takewhile(lambda steps: len(set(steps)) == 1, rivals)]


@dataclass
class _Answer:
    """One row of the batch. It holds only tokens that the model has read, and so has states for."""

    tokens: list[int]  # The prompt's last, and then the answer's.
    text: str = ""
    offsets: list[tuple[int, int]] = field(default_factory=lambda: [(-1, 0)])
    decoder: Any = field(default_factory=lambda: DecodeStream(skip_special_tokens=True))
    steps: dict[tuple[int, int], Columns] = field(default_factory=dict)  # By range of tokens.
    judged: int = 0  # How many finished steps have been scored.
    ended: bool = False
    flagged: Result | None = None


class Monitor(StoppingCriteria):
    """A stopping criterion that ends each answer once one of its steps is flagged.

    Use it as a context manager around one call of `generate`, with sampling or greedy search.
    Inside it `torch.compile` is off, since compiled code skips hooks that were added later.

    Args:
        detector: A causal detector of the `answer` layout, for this model.
        model: The transformers model that generates.
        tokenizer: Its tokenizer.
        split: Whether a step is a `paragraph` or a `line`.
        stop: False only watches.
    """

    def __init__(
        self,
        detector: Detector,
        model: Any,
        tokenizer: Any,
        split: SplitMode = "paragraph",
        stop: bool = True,
    ) -> None:
        model = getattr(model, "_orig_mod", model)  # A compiled model generates with this one.
        config, origin = model.config.get_text_config(), detector.trained.origin
        if origin.model == EXPORTED:
            raise InputError("exported states name no block to watch; train with --model")
        if split not in ("paragraph", "line"):
            raise InputError(f"split is {split!r}; a growing text has paragraphs or lines")
        detector.check_states(model.name_or_path, detector.block, config.hidden_size)
        detector.check_causal()
        self._trained, self._model, self._split, self._stop = (
            detector.trained.growing(),
            model,
            split,
            stop,
        )
        self._readouts = [readout(name) for name in self._trained.columns]
        self._block, self._tokenizer = find_blocks(model)[detector.block - 1], tokenizer
        numbers = number_ids(tokenizer.get_vocab())
        self._numbers = numbers[numbers < config.vocab_size]
        self._on_device = torch.as_tensor(self._numbers).long()
        ends = [model.generation_config.eos_token_id, tokenizer.eos_token_id]
        self._ends = set(np.hstack([each for each in ends if each is not None] or [[]]).tolist())

    def __enter__(self) -> "Monitor":
        self._answers, self._hooks = list[_Answer](), ExitStack()
        self._hidden: list[Any] = []
        self._logits: list[Any] = []
        self._before: Any = None
        self._hooks.enter_context(torch.compiler.set_stance("force_eager"))
        self._hooks.enter_context(self._block.register_forward_hook(self._keep_hidden))
        self._hooks.enter_context(self._model.register_forward_hook(self._keep_logits))
        return self

    def __exit__(self, *_: Any) -> None:
        self._hooks.close()

    def _keep_hidden(self, _module: Any, _inputs: Any, output: Any) -> None:
        self._hidden.append((output[0] if isinstance(output, tuple) else output)[:, -1].clone())

    def _keep_logits(self, _module: Any, _inputs: Any, output: Any) -> None:
        self._on_device = self._on_device.to(output.logits.device)
        self._logits.append(output.logits[:, -1, self._on_device])

    def __call__(self, input_ids: Any, scores: Any = None, **_: Any) -> Any:
        """For each answer, whether it should stop."""
        if not getattr(self, "_hidden", None):
            raise InputError("the monitor saw no states; call generate inside `with monitor:`")
        in_order = self._before is None or torch.equal(input_ids[:, :-1], self._before)
        if not in_order or len(input_ids) != len(self._hidden[-1]):
            raise InputError(
                "a monitor follows one call of generate, a token at a time and without beams; "
                "for a search over steps, use Stream.fork"
            )
        if self._before is None:  # A long prompt may have been read in several passes.
            del self._hidden[:-1], self._logits[:-1]
            self._answers = [_Answer([token]) for token in input_ids[:, -2].tolist()]
        else:
            for row, token in enumerate(input_ids[:, -2].tolist()):
                self._add(row, token)
        self._before = input_ids
        flagged = [answer.flagged is not None for answer in self._answers]
        return torch.tensor(flagged, device=input_ids.device)

    def _add(self, row: int, token: int) -> None:
        answer = self._answers[row]
        answer.ended |= token in self._ends
        if answer.ended:
            return
        piece = answer.decoder.step(self._tokenizer.backend_tokenizer, token) or ""
        answer.tokens.append(token)
        # A token may hold only the first bytes of a character.
        answer.offsets.append((len(answer.text), len(answer.text) + max(len(piece), 1)))
        answer.text += piece
        if self._stop and "\n" in piece:
            steps = finished_steps(answer.text, self._split)
            result = self._score(row, steps) if len(steps) > answer.judged else None
            answer.judged = len(steps)
            if result and result.first_error is not None:
                answer.flagged, answer.ended = result, True

    def _score(self, row: int, characters: list[Span]) -> Result | None:
        if not characters:
            return None
        answer = self._answers[row]
        spans = token_spans(np.array(answer.offsets), np.array([(-1, 0), *characters]))[1:]
        steps = [self._read(row, start, max(stop, start + 1)) for start, stop in spans.tolist()]
        columns = {
            name: np.vstack([first[:1], *(step[name][1:] for step in steps)])
            for name, first in steps[0].items()
        }
        trace = Trace("", [answer.text[a:b] for a, b in characters], response=answer.text)
        return make_results(self._trained, [trace], StepData.of([columns]))[0]

    def _read(self, row: int, start: int, stop: int) -> Columns:
        """One step's columns, which also need the token before it."""
        answer = self._answers[row]
        part = slice(min(start, len(answer.tokens) - 1) - 1, min(stop, len(answer.tokens)))
        if (start, stop) not in answer.steps:
            hidden, logits = (
                as_numpy(torch.stack([each[row] for each in kept[part]]))
                for kept in (self._hidden, self._logits)
            )
            expected = Predictions(np.array(answer.tokens[part], np.int32), self._numbers, logits)
            spans = [[1, len(hidden)]]
            answer.steps[start, stop] = read_token_states(hidden, spans, self._readouts, expected)
        return answer.steps[start, stop]

    def results(self) -> list[Result | None]:
        """For each answer: as it stood when it was flagged, or else whole. None if it is blank."""
        return [
            answer.flagged or self._score(row, split_steps(answer.text, self._split))
            for row, answer in enumerate(self._answers)
        ]
