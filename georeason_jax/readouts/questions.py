"""States of a question that is put to the model after each step, or after the last."""

from dataclasses import dataclass

from georeason_jax.readouts.pooling import Last, Mean, Pooling
from georeason_jax.readouts.token_states import SideBranch

ABOUT_STEP = SideBranch("Wait, is that right? It is")
ABOUT_ANSWER = SideBranch("Wait, have I reached the correct final answer? I have", at_end=True)


@dataclass(frozen=True)
class _AfterEachStep(Pooling):
    text: str = ABOUT_STEP.text

    @property
    def branch(self) -> SideBranch:
        return SideBranch(self.text)


@dataclass(frozen=True)
class _AfterTheAnswer(Pooling):
    text: str = ABOUT_ANSWER.text

    @property
    def branch(self) -> SideBranch:
        return SideBranch(self.text, at_end=True)


class Branch(_AfterEachStep, Last, kind="branch"):
    """The state from which the model would answer the question `text` about this step."""


class Question(_AfterEachStep, Mean, kind="question"):
    """The mean over that question."""


class Closing(_AfterTheAnswer, Last, kind="closing"):
    """The last state of the question `text` about the whole answer. Every step's row holds it."""


class Ending(_AfterTheAnswer, Mean, kind="ending"):
    """The mean over that question."""
