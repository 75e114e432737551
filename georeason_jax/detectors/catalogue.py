"""The table of detectors: what each reads, how it is fitted, and what it may be used for."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from georeason_jax.core.data import WORDS, of_the_model
from georeason_jax.core.errors import InputError
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.detectors.baselines import fit_probe, fit_signal, word_weights
from georeason_jax.detectors.controls import SUBSTITUTES, ControlTeacher
from georeason_jax.detectors.designs import blocks_at, designs
from georeason_jax.detectors.evidence import Causes, Evidence, Shape, mapped
from georeason_jax.detectors.heads import Head
from georeason_jax.detectors.recipes import (
    Candidates,
    FirstErrorRecipe,
    Fitter,
    HazardRecipe,
    Recipe,
)
from georeason_jax.detectors.student import fit_student, with_teacher_targets
from georeason_jax.detectors.teacher import Teacher, fit_teacher, fit_transport
from georeason_jax.detectors.teaching import cumulative
from georeason_jax.readouts import Attention, Likelihood, Readout, readout


def _paper_column(settings: DetectorSettings, blocks: int) -> list[str]:
    return [f"{settings.pooling}@{settings.block or blocks}"]


def _at_each_block(kind: str | None, settings: DetectorSettings, blocks: int) -> list[str]:
    places = sorted({*blocks_at(settings.depths, blocks), settings.block or blocks})
    return [f"{kind or settings.pooling}@{block}" for block in places]


def _on_random(settings: DetectorSettings, blocks: int) -> list[Causes]:
    def moved(evidence: Evidence) -> Evidence:
        keys = [replace(readout(key), random=True).key for key in of_the_model([evidence.column])]
        return replace(evidence, column=keys[0]) if keys else evidence

    return [mapped(each, moved) for each in designs(settings, blocks)]


def _teacher(fitter: Fitter, columns: list[str], prefix: bool = False) -> Teacher:
    lens, settings = fitter.settings.lens, fitter.settings.teacher
    return fit_teacher(fitter.split, columns[0], lens, settings, fitter.seed, fitter.folder, prefix)


def _control_teacher(control: str, fitter: Fitter, columns: list[str]) -> Head:
    split = fitter.split.apply(lambda d: SUBSTITUTES[control](d.with_step_labels(), fitter.seed))
    teacher = _teacher(replace(fitter, split=split), columns)
    return ControlTeacher(**vars(teacher), control=control, seed=fitter.seed)


def _student(fitter: Fitter, columns: list[str]) -> Head:
    assert isinstance(fitter.teacher, Teacher)
    taught = fitter.split._replace(train=with_teacher_targets(fitter.split.train, fitter.teacher))
    return fit_student(taught, columns[0], fitter.settings.student, fitter.seed, fitter.folder)


def _distilled_student(fitter: Fitter, columns: list[str]) -> Head:
    split = fitter.split._replace(train=cumulative(fitter.split.train))
    return fit_student(split, columns[0], fitter.settings.student, fitter.seed, fitter.folder)


def _signal(candidates: Candidates, kind: type[Readout], name: str) -> Recipe:
    return Recipe(candidates, lambda f, names: fit_signal(f.split, names, kind.fields.index(name)))


DETECTORS: dict[str, Recipe] = {
    "teacher": Recipe(_paper_column, _teacher),
    **{
        f"teacher_on_{name}": Recipe(
            _paper_column, partial(_control_teacher, name), control=True, runs="always"
        )
        for name in SUBSTITUTES
    },
    "transport": Recipe(
        _paper_column, lambda f, names: fit_transport(f.split, names[0], f.settings.lens, f.seed)
    ),
    "teacher_on_prefix": Recipe(_paper_column, partial(_teacher, prefix=True)),
    "student": Recipe(_paper_column, _student, scores=1, taught_by="teacher"),
    "student_distilled": Recipe(
        _paper_column, _distilled_student, scores=5, runs="asked", distils="must"
    ),
    "student_first_error": FirstErrorRecipe(designs, scores=4, runs="asked", distils="may"),
    "hazard": HazardRecipe(designs, scores=0, distils="may"),
    "hazard_causal": HazardRecipe(designs, scores=2, causal=True, distils="may"),
    "hazard_on_random": HazardRecipe(_on_random, control=True, runs="asked", distils="may"),
    "linear_probe": Recipe(
        partial(_at_each_block, None), lambda f, names: fit_probe(f.split, names), scores=3
    ),
    "entropy": _signal(lambda *_: [Likelihood().key], Likelihood, "mean_entropy"),
    "perplexity": _signal(lambda *_: [Likelihood().key], Likelihood, "mean_likelihood"),
    "llm_check": _signal(partial(_at_each_block, Attention.kind), Attention, "score"),
    "tfidf": Recipe(
        lambda *_: [WORDS], lambda f, names: fit_probe(f.split, names, word_weights), control=True
    ),
    "shape_only": HazardRecipe(
        lambda *_: [((Shape(),),)], control=True, runs="always", distils="may"
    ),
}
BASELINE = "shape_only"  # What every gain is measured from.
THEORY = ("transport", "teacher", "student")  # Whose scores the theorems are about.
# What distilling trains, unless others are asked for.
DISTILLED = ("student_distilled", "student_first_error", "hazard_causal")


def chosen_detectors(asked: Collection[str] = (), distilling: bool = False) -> list[str]:
    """Those asked for or the default ones, with their teachers and the controls, in table order."""
    if unknown := set(asked) - set(DETECTORS):
        raise InputError(f"there is no detector {min(unknown)}; choose from {', '.join(DETECTORS)}")
    able = [
        n for n, each in DETECTORS.items() if each.distils != ("never" if distilling else "must")
    ]
    if unable := set(asked) - set(able):
        raise InputError(f"{min(unable)} {'cannot take' if distilling else 'needs'} --distil-from")
    asked = asked or DISTILLED * distilling
    unasked = ("always",) if asked else ("always", "by default")
    names = {*asked, *(name for name, recipe in DETECTORS.items() if recipe.runs in unasked)}
    teachers = {DETECTORS[name].taught_by for name in names}
    return [name for name in able if name in names | teachers]


def distinct(names: Sequence[str], settings: DetectorSettings) -> list[str]:
    """Without `hazard_causal`, if these settings make `hazard` the same detector."""
    same = "hazard" in names and (settings.causal or settings.to_first_error)
    return [name for name in names if not (same and name == "hazard_causal")]


def scorers() -> list[str]:
    """The detectors that can score, the preferred one first."""
    ranks = {name: recipe.scores for name, recipe in DETECTORS.items() if recipe.scores is not None}
    return sorted(ranks, key=ranks.__getitem__)


def columns_for(names: Collection[str], settings: DetectorSettings, blocks: int) -> list[str]:
    """Everything that these detectors may read of the model."""
    return sorted(
        of_the_model(c for name in names for c in DETECTORS[name].columns(settings, blocks))
    )
