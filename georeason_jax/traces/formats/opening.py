"""Opens a file in the format that its name gives, and streams its rows."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.traces.formats.json_rows import json_rows
from georeason_jax.traces.formats.rows import Row, first_line
from georeason_jax.traces.formats.table_rows import csv_rows, workbook_rows
from georeason_jax.traces.options import ReadOptions

_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".pkl", ".pickle", ".tar", ".tgz", ".7z", ".pdf")


def stem_and_suffix(name: str) -> tuple[str, str]:
    """("a", ".jsonl") for `data/a.jsonl`, and for `data/a.jsonl.gz`."""
    path = Path(name)
    path = Path(path.stem) if path.suffix.lower() in _COMPRESSED else path
    return path.stem.encode(errors="replace").decode(), path.suffix.lower()


def is_data_file(name: str) -> bool:
    """Whether the name ends as those of the formats read here do."""
    return stem_and_suffix(name)[1] in (*_JSON, *_TABLES, *_BINARY)


def file_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    """The rows of a file. Text with an unknown suffix is JSON or a table, by how it starts."""
    from xopen import xopen

    suffix = stem_and_suffix(path.name)[1]
    if suffix in _UNREAD:
        raise InputError(f"{suffix} files are not read; give JSON Lines, CSV, Parquet or .xlsx")
    if suffix in _BINARY:
        kind, read = _BINARY[suffix]
        if path.suffix.lower() in _COMPRESSED:
            raise InputError(f"a compressed {kind} file is not read; unpack it")
        with _explained(f"not a valid {kind} file"):
            yield from read(path, options)
        return
    with _explained("cannot be read"), xopen(path, threads=0, **_decoding(options)) as stream:
        first = first_line(stream)
        if suffix in _JSON or (suffix not in _TABLES and first[1].lstrip().startswith(("{", "["))):
            yield from json_rows(first, stream, options)
        else:
            yield from csv_rows(first, stream, options)


def stdin_rows(options: ReadOptions) -> Iterator[Row]:
    """The JSON on standard input. JSON Lines are passed on as they arrive."""
    with _explained("cannot be read"):
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(newline=None, **_decoding(options))
        yield from json_rows(first_line(sys.stdin), sys.stdin, options)


def numbered(records: Iterable[Any]) -> Iterator[Row]:
    """Rows from records that a library has parsed."""
    return (Row(f"row {number}", record) for number, record in enumerate(records, 1))


def _decoding(options: ReadOptions) -> dict[str, Any]:
    # Escaped bytes are refused where a field is read, so they spoil one record only.
    return {"encoding": options.encoding or "utf-8-sig", "errors": "surrogateescape"}


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Codecs, decompressors and parsers share no base class.
        raise InputError(f"{failure} ({getattr(error, 'strerror', None) or error})") from error


def _parquet_rows(path: Path, _: ReadOptions) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        yield from _batch_rows(file.iter_batches(batch_size=64, use_threads=False))


def _arrow_rows(path: Path, _: ReadOptions) -> Iterator[Row]:
    import pyarrow

    with pyarrow.memory_map(str(path)) as file:
        if file.read_at(6, 0) == b"ARROW1":  # pandas writes Arrow's files, `datasets` its streams.
            reader = pyarrow.ipc.open_file(file)
            yield from _batch_rows(map(reader.get_batch, range(reader.num_record_batches)))
        else:
            yield from _batch_rows(pyarrow.ipc.open_stream(file))


def _batch_rows(batches: Iterable[Any]) -> Iterator[Row]:
    parts = (batch.slice(at, 64) for batch in batches for at in range(0, len(batch), 64))
    return numbered(record for part in parts for record in part.to_pylist())


_BINARY = {
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", _parquet_rows)),
    **dict.fromkeys((".arrow", ".feather"), ("Arrow", _arrow_rows)),
    **dict.fromkeys((".xlsx", ".xlsm"), ("Excel", workbook_rows)),
}
