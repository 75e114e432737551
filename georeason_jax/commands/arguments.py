"""Settings of whole commands. This module loads no JAX, so that `--help` is quick."""

import math
from dataclasses import dataclass
from typing import Literal

from georeason_jax.core.errors import InputError
from georeason_jax.core.settings import DetectorSettings, require
from georeason_jax.traces.options import ReadOptions

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

PrecisionName = Literal["auto", "float32", "bfloat16", "int8", "float8"]


@dataclass(frozen=True)
class ModelOptions:
    """How the language model runs.

    Attributes:
        precision: Of its matrix products. `auto` is float32 on a CPU and bfloat16 elsewhere,
            except for scoring, where a CPU takes the fastest that keeps decisions.
        shards: Devices for each copy of the model. By default, the fewest that hold it.
        trust_remote_code: Run Python code that comes with the model.
    """

    precision: PrecisionName = "auto"
    shards: int | None = None
    trust_remote_code: bool = False


@dataclass(frozen=True)
class DataOptions:
    """Which traces are used, and where their states are kept.

    Attributes:
        data: Files, hub datasets as OWNER/NAME:SPLIT, or `generated`.
        gold_column: The field with the right final answer, which marks traces that have no label.
        limit: Use a seeded, stratified sample of at most this many traces.
        skip_long: Leave out and count traces beyond the model's context, rather than stop.
        store: The folder of extracted states. By default, in the user's cache.
        states: A store, a file of exported states or a folder of vLLM's, in place of a model.
        seed: Of samples, splits and training.
    """

    data: tuple[str, ...] = ()
    gold_column: str | None = None
    limit: int | None = None
    skip_long: bool = False
    store: str | None = None
    states: str | None = None
    seed: int = 0


@dataclass(frozen=True)
class RunOptions:
    """What is trained, and how it is evaluated.

    Attributes:
        model: A hub id or a folder. By default SmolLM2-135M-Instruct.
        revision: The model's branch, tag or commit.
        extra_data: More traces, which are only trained on.
        distil_from: A detector, such as `default`, whose verdicts stand in for missing labels.
        label_share: When distilling, the share of problems whose labels training may use.
            Extra data keeps all its labels.
        detectors: Which to run beside the three controls. By default, all that the data allows.
        checks: Further checks for the scoring detector: `arithmetic`, `unsupported`, your own and,
            in `bundle` and `official`, `answer`. `train` adds `unsupported` if the data has
            sources and marked spans.
        folds: Cross-validation folds. 1 is a single split of 60, 20 and 20 percent.
        false_alarm_rate: Set thresholds by split conformal prediction, to flag at most this
            share of clean traces. By default they maximise validation F1.
        draws: Bootstrap draws for the intervals.
    """

    model: str | None = None
    revision: str | None = None
    extra_data: tuple[str, ...] = ()
    distil_from: str | None = None
    label_share: float = 1.0
    detectors: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    folds: int = 1
    false_alarm_rate: float | None = None
    draws: int = 1000


@dataclass(frozen=True)
class DataSettings(DataOptions, ModelOptions, ReadOptions):
    """What it takes to get traces and their states."""


@dataclass(frozen=True)
class RunSettings(RunOptions, DataSettings, DetectorSettings):
    """Everything that decides a training run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, 1, math.inf, "folds", "draws", "limit", "shards")
        require(self, 0, 2**31 - 1, "seed")
        require(self, 1e-6, 1 - 1e-6, "false_alarm_rate")
        require(self, 0, 1, "label_share")
        if self.distil_from and self.to_first_error:
            raise InputError("a teacher must read whole traces; leave out --to-first-error")
        if self.label_share < 1 and not self.distil_from:
            raise InputError("--label-share needs --distil-from, to stand in for the other labels")


@dataclass(frozen=True)
class Sample:
    """Part of a benchmark.

    Attributes:
        data: A file or a hub dataset.
        limit: The most traces to draw from it, with seed 0.
    """

    data: str
    limit: int | None = None


@dataclass(frozen=True)
class Model:
    """A language model in the tables.

    Attributes:
        name: Its heading.
        model: A hub id or a folder.
        precision: Of its matrix products.
    """

    name: str
    model: str
    precision: PrecisionName = "auto"


@dataclass(frozen=True)
class PaperOptions:
    """The paper's experiments.

    Attributes:
        models: For Tables 3 and 4. The first also gives the other tables.
        datasets: The benchmarks by name. The first also gives Figure 2 and the ablations.
        data_root: The folder that relative file names start from.
        notes: Sentences that the report must carry, such as how a sample was made.
        seeds: Each gives its own split and initial weights.
        adaptation_folds: Test folds, of five, for the table of adapted detectors.
        store: The folder of extracted states. By default, in the user's cache.
        draws: Bootstrap draws for the intervals.
    """

    models: tuple[Model, ...] = ()
    datasets: dict[str, tuple[Sample, ...]] | None = None
    data_root: str = "."
    notes: tuple[str, ...] = ()
    seeds: tuple[int, ...] = (0, 1, 2)
    adaptation_folds: int = 5
    store: str | None = None
    draws: int = 1000


@dataclass(frozen=True)
class PaperSettings(PaperOptions, DetectorSettings):
    """Everything that decides `georeason reproduce`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, 1, 5, "adaptation_folds")
        require(self, 1, math.inf, "draws")
        if not (self.models and self.datasets and self.seeds):
            raise InputError("give models, datasets and seeds, as in --config two_cores")
        if len({model.name for model in self.models}) < len(self.models):
            raise InputError("two models have one name; give each its own")
