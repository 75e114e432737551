"""A detector that scores from stored or exported states, with no language model."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from georeason_jax.backbone.readout import Columns
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Trace
from georeason_jax.scoring.detector import Detector, check_origin
from georeason_jax.scoring.saving import Trained
from georeason_jax.states.exported import EXPORTED, exported_reader, tokenizer_of
from georeason_jax.states.manifest import is_store, open_store, store_reader

logger = logging.getLogger(__name__)

_NO_ANSWERS = "%s lacks what the answer head reads, so p_answer_correct is 1 - p_error."


class StatesDetector(Detector):
    """For `georeason score --states`."""

    def __init__(self, trained: Trained, states: Path) -> None:
        origin = trained.origin
        if is_store(states):
            stored = open_store(states)
            check_origin(origin, stored.origin)
            if not set(trained.columns) <= set(stored.columns):
                if trained.answers:
                    logger.warning(_NO_ANSWERS, states)
                trained = replace(trained, answers=None)
            self._reader = store_reader(stored, trained.columns)
        elif origin.model == EXPORTED:
            self._reader = exported_reader(states, tokenizer_of(origin))
        else:
            raise InputError(
                f"the detector reads {origin.model}, and exported states do not say whose they "
                "are; train one on such states, or use Detector.score_states"
            )
        super().__init__(trained)

    def expect_little(self) -> None:
        """There is no model to spare."""

    def _read(self, traces: Mapping[int, Trace]) -> Iterator[tuple[int, Columns | InputError]]:
        width, wanted = self.trained.origin.width, self.trained.columns
        for index, trace in traces.items():
            try:
                columns = self._reader(trace)
                if set(wanted) - set(columns) or columns[wanted[0]].shape[1] != width:
                    raise InputError(f"the detector reads {', '.join(wanted)} of width {width}")
                yield index, columns
            except ValueError as error:
                yield index, InputError(str(error))
