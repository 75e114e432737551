"""What a location names: a file, a folder, a glob, standard input or a Hugging Face dataset."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from georeason_jax.core.errors import InputError
from georeason_jax.traces.formats.cells import Cells
from georeason_jax.traces.formats.opening import (
    file_rows,
    is_data_file,
    numbered,
    stdin_rows,
    stem_and_suffix,
)
from georeason_jax.traces.formats.rows import Row
from georeason_jax.traces.options import ReadOptions

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SAVED = ("dataset_dict.json", "state.json")  # What `save_to_disk` writes.
_RAGTRUTH = ("response.jsonl", "source_info.jsonl")
_NOT_RECORDS = ("dataset_info.json", "dataset_infos.json")


class RowSource(NamedTuple):
    """A file or split: its title in messages, its name for default ids and sources, its rows."""

    title: str
    name: str
    rows: Iterator[Row]


def open_location(location: str, options: ReadOptions) -> list[RowSource]:
    """The location's tables. None is opened until its rows are wanted."""
    if location == "-":
        return [RowSource("standard input", "stdin", stdin_rows(options))]
    if os.path.exists(location):  # noqa: PTH110 (pathlib raises on a name that is too long)
        return _local(location, options)
    path, *parts = location.split(":")
    # The colon keeps a mistyped path off the network.
    is_dataset = len(parts) in (1, 2) and all(parts) and not is_data_file(path)
    if is_dataset and (_HUB_NAME.fullmatch(path) or os.path.isdir(path)):  # noqa: PTH112
        return [_dataset(location, options)]
    if matches := sorted(glob.glob(location, recursive=True)):  # noqa: PTH207 (may be absolute)
        files = [match for match in matches if not Path(match).is_dir()]
        return [table for match in files or matches for table in _local(match, options)]
    raise InputError("no such file; check the path, or name a hub dataset as OWNER/NAME:SPLIT")


def _local(location: str, options: ReadOptions) -> list[RowSource]:
    path = Path(location)
    if not path.is_dir():
        return _file(location, options)
    if _is_saved(path):
        return [RowSource(location, path.resolve().name, _saved_rows(path, "all"))]
    # Hidden files, Excel's lock files and Spark's markers are not data.
    children = sorted(child for child in path.iterdir() if child.name[0] not in ".~_")
    return [
        table
        for child in children
        if (child.is_dir() and not child.is_symlink())
        or (is_data_file(child.name) and child.name not in _NOT_RECORDS)
        for table in _local(str(child), options)
    ]


def _file(location: str, options: ReadOptions) -> list[RowSource]:
    """RAGTruth keeps its answers and their sources in two files, which are read as one."""
    path = Path(location)
    rows = file_rows(path, options)
    if path.name in _RAGTRUTH and all(path.with_name(name).is_file() for name in _RAGTRUTH):
        if path.name == _RAGTRUTH[1]:
            return []
        rows = _with_sources(rows, file_rows(path.with_name(_RAGTRUTH[1]), options))
    return [RowSource(location, stem_and_suffix(location)[0], rows)]


def _with_sources(answers: Iterator[Row], sources: Iterator[Row]) -> Iterator[Row]:
    known = {str(row.get("source_id")): row for _, row in sources if isinstance(row, dict)}
    for place, answer in answers:
        if isinstance(answer, dict) and (source := known.get(str(answer.get("source_id")))):
            answer |= {name: source.get(name) for name in ("task_type", "source_info")}
        yield Row(place, answer)


def _dataset(location: str, options: ReadOptions) -> RowSource:
    """`NAME:SPLIT`, `NAME:CONFIG:SPLIT` or `NAME:FILE`."""
    path, *config, part = location.split(":")
    arguments = {"path": path, "name": config[0] if config else None, "data_files": None}
    split = name = part
    if is_data_file(part):
        arguments["data_files"], split, name = part, "train", stem_and_suffix(part)[0]
    if _is_saved(Path(path)):
        rows = _saved_rows(Path(path), split)
    elif Path(path).is_dir():
        rows = _folder_rows(arguments, split, options)
    else:
        rows = _hub_rows(arguments, split)
    return RowSource(location, f"{Path(path).name}/{name}", rows)


@contextmanager
def _datasets() -> Iterator[Any]:
    import datasets

    try:
        yield datasets
    except Exception as error:  # Its failures share no base class: network, names, builders.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"cannot load this dataset ({cause}); check the name, the split and the network, "
            "or download the file and give its path"
        ) from error


def _is_saved(folder: Path) -> bool:
    return (folder / _SAVED[0]).is_file() or (
        (folder / _SAVED[1]).is_file() and any(folder.glob("*.arrow"))
    )


def _splits(splits: dict[str, Any], split: str) -> list[Any]:
    if split != "all" and split not in splits:
        raise InputError(f"there is no split {split!r}; use all, {', '.join(splits)}")
    return [content for name, content in splits.items() if split in (name, "all")]


def _saved_rows(folder: Path, split: str) -> Iterator[Row]:
    with _datasets() as datasets:
        saved = datasets.load_from_disk(str(folder)).with_format(None)
    splits = saved if isinstance(saved, dict) else {str(saved.split or "train"): saved}
    yield from numbered(record for rows in _splits(splits, split) for record in rows)


def _folder_rows(arguments: dict[str, Any], split: str, options: ReadOptions) -> Iterator[Row]:
    """`datasets` only finds the split's files, since its readers guess types."""
    if not split.replace("_", "").isalnum():  # Such as train+test.
        yield from _hub_rows(arguments, split)
        return
    with _datasets() as datasets:
        files = datasets.load_dataset_builder(**arguments).config.data_files
    for paths in _splits({str(name): paths for name, paths in files.items()}, split):
        for path in map(Path, paths):
            for place, value in file_rows(path, options):
                yield Row(f"{path.name} {place}", value)


def _hub_rows(arguments: dict[str, Any], split: str) -> Iterator[Row]:
    """From the memory-mapped cache that `datasets` keeps."""
    with _datasets() as datasets:
        rows = datasets.load_dataset(**arguments, split=split)
        if getattr(rows, "builder_name", None) == "csv":  # Again as text, so that 007 is not 7.
            text = datasets.Features(dict.fromkeys(rows.column_names, datasets.Value("string")))
            again = datasets.load_dataset(**arguments, split=split, features=text, na_filter=False)
            rows = map(Cells, again)
    yield from numbered(rows)
