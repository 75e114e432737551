"""Rows from a Hugging Face dataset: `NAME:SPLIT`, `NAME:CONFIG:SPLIT` or `NAME:FILE`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from georeason_jax.core.errors import InputError
from georeason_jax.traces.files import JSON_SUFFIXES, PARQUET_SUFFIXES, TABLE_SUFFIXES, Row

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SUFFIXES = JSON_SUFFIXES + TABLE_SUFFIXES + PARQUET_SUFFIXES


class HubDataset(NamedTuple):
    """The arguments of `datasets.load_dataset`."""

    path: str
    name: str | None
    split: str
    data_files: str | None


def parse_hub_location(location: str) -> HubDataset | None:
    """The dataset that a location names. The colon keeps a mistyped path off the network."""
    path, *parts = location.split(":")
    if len(parts) not in (1, 2) or not all(parts) or path.lower().endswith(_SUFFIXES):
        return None
    if not (_HUB_NAME.fullmatch(path) or (path and Path(path).is_dir())):
        return None
    config = parts[0] if len(parts) == 2 else None
    if parts[-1].lower().endswith(_SUFFIXES):
        return HubDataset(path, config, "train", parts[-1])
    return HubDataset(path, config, parts[-1], None)


def hub_rows(dataset: HubDataset) -> Iterator[Row]:
    """The dataset's rows, from the memory-mapped cache that `datasets` keeps."""
    import datasets

    try:
        rows = datasets.load_dataset(**dataset._asdict())
    except Exception as error:  # Its failures share no base class: network, names, builders.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"cannot load this dataset ({cause}); check the name, the split and the network, "
            "or download the file and give its path"
        ) from error
    for number, record in enumerate(rows, 1):
        yield Row(f"row {number}", record)
