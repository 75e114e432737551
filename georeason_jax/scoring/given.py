"""A detector that scores from stored or exported states, with no language model."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from georeason_jax.backbone.readout import Columns
from georeason_jax.core.errors import InputError
from georeason_jax.scoring.detector import Detector
from georeason_jax.scoring.origins import check_origin
from georeason_jax.scoring.results import Plan
from georeason_jax.scoring.saving import Trained
from georeason_jax.states.exported import EXPORTED, exported_reader, tokenizer_of
from georeason_jax.states.manifest import is_store, open_store, store_reader

logger = logging.getLogger(__name__)


class StatesDetector(Detector):
    """For `georeason score --states`."""

    def __init__(self, trained: Trained, states: Path) -> None:
        origin = trained.origin
        if is_store(states):
            stored = open_store(states)
            check_origin(origin, stored.origin)
            if lost := [c.kind for c in trained.checks[1:] if set(c.columns) - set(stored.columns)]:
                logger.warning("%s lacks what these checks read: %s.", states, ", ".join(lost))
            trained = replace(
                trained, checks=tuple(c for c in trained.checks if c.kind not in lost)
            )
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

    def _read(self, plans: Mapping[int, Plan]) -> Iterator[tuple[int, Columns | InputError]]:
        width = self.trained.origin.width
        for index, plan in plans.items():
            trace, wanted = plan.wanted
            try:
                columns = self._reader(trace)
                if set(wanted) - set(columns) or columns[wanted[0]].shape[1] != width:
                    raise InputError(f"the detector reads {', '.join(wanted)} of width {width}")
                yield index, columns
            except ValueError as error:
                yield index, InputError(str(error))
