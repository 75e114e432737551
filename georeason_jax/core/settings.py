"""Settings of the detectors. Each field is also a YAML key and a flag."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from georeason_jax.core.errors import InputError

Feature = Literal[
    "z", "radius", "relative_radius", "velocity", "acceleration", "energy", "persistence"
]


def require(settings: Any, low: float, high: float, *names: str) -> None:
    """Refuses a field outside `[low, high]`. None passes."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            limit = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{name} is {value}; give a value {limit}")


@dataclass(frozen=True)
class LensSettings:
    """The geometry of Eq. 4-7.

    Attributes:
        rank: Directions in the lens.
        alpha: Penalty on directions in which correct steps vary.
        rho: Weight of the steps after a first error.
        window: Steps in the rolling energy.
        kind: `pca` and `random` are ablations of the contrastive lens.
        solver: How eigenvectors are found; `auto` chooses by size.
    """

    rank: int = 16
    alpha: float = 1.0
    rho: float = 0.25
    window: int = 3
    kind: Literal["contrastive", "pca", "random"] = "contrastive"
    solver: Literal["auto", "eigh", "lanczos"] = "auto"

    def __post_init__(self) -> None:
        require(self, 1, math.inf, "rank", "window")
        require(self, 0, math.inf, "alpha")
        require(self, 0, 1, "rho")


@dataclass(frozen=True)
class TrainingSettings:
    """A network and its training by AdamW.

    Attributes:
        hidden: Width of the hidden layers.
        learning_rate: AdamW's step size.
        weight_decay: AdamW's decay.
        epochs: The most passes over the data.
        patience: Epochs without a better validation AUROC before stopping.
    """

    hidden: int = 64
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    epochs: int = 30
    patience: int = 4

    def __post_init__(self) -> None:
        require(self, 1, math.inf, "hidden", "epochs", "patience")
        require(self, 0, math.inf, "learning_rate", "weight_decay")


@dataclass(frozen=True)
class TeacherSettings(TrainingSettings):
    """The teacher's MLP.

    Attributes:
        without: Features of Eq. 7 to hide from it, for ablations.
    """

    learning_rate: float = 5e-3
    without: tuple[Feature, ...] = ()


@dataclass(frozen=True)
class StudentSettings(TrainingSettings):
    """The student's BiLSTM and the terms of its loss.

    Attributes:
        dropout: Between the two LSTM layers.
        label_weight: Eq. 10's lambda.
        temperature: Eq. 10's distillation temperature.
        feature_weight: Weight of the regression on the teacher's features.
        margin_weight: Weight of the margin-preserving term, which the paper does not have.
    """

    dropout: float = 0.1
    label_weight: float = 0.5
    temperature: float = 2.0
    feature_weight: float = 0.1
    margin_weight: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, 0, 0.99, "dropout")
        require(self, 0, 1, "label_weight")
        require(self, 0.01, math.inf, "temperature")
        require(self, 0, math.inf, "feature_weight", "margin_weight")


@dataclass(frozen=True)
class DetectorSettings:
    """What the detectors read, and how they are fitted.

    Attributes:
        block: The block that the paper's models read, counted from 1. By default the last.
        pooling: How they pool a step's tokens.
        depths: Shares of the model's depth, among whose blocks the hazard detectors and the
            baselines choose on validation.
        layout: `answer` has the model read a trace as its own answer, as in the paper. `review`
            reads it as the model's thoughts and questions each step, for models of 3B or more.
        slips: Whether the hazard detectors may read how far the model doubts each number. That
            finds wrong arithmetic, and takes the model's whole depth. By default they may, unless
            the run that is being continued did not.
        causal: Whether no hazard detector may read a later step.
        rule: How they decide. `any` names the likeliest step when a calibrated P(any error) reaches
            the threshold, `peak` names it when some step's own risk does, and `first` names the
            first step whose own risk does.
        to_first_error: Causal, with the rule `first`, and reading each wrong trace only up to its
            first error, which saves about a third of the pass. Only hazard detectors run then.
        smoothing: Blur the hazard detectors' F1 curve by this many logits before its peak is taken
            as the threshold.
        step_label_share: The share of wrong traces whose step labels the hazard detectors may
            use. The rest count only as wrong somewhere.
        lens: The geometry.
        teacher: The teacher.
        student: The student.
    """

    block: int | None = None
    pooling: Literal["mean", "last"] = "mean"
    depths: tuple[float, ...] = (0.5, 0.667, 0.8)
    layout: str = "answer"
    slips: bool | None = None
    causal: bool = False
    rule: Literal["any", "peak", "first"] = "any"
    to_first_error: bool = False
    smoothing: float = 0.0
    step_label_share: float = 1.0
    lens: LensSettings = LensSettings()
    teacher: TeacherSettings = TeacherSettings()
    student: StudentSettings = StudentSettings()

    def __post_init__(self) -> None:
        require(self, 1, math.inf, "block")
        require(self, 0, 1, "step_label_share")
        require(self, 0, 4, "smoothing")
        if not self.depths or not all(0 < depth <= 1 for depth in self.depths):
            raise InputError(f"depths is {self.depths}; give shares above 0 and at most 1")
