"""Traces in: files and hub datasets, the records in them, and public benchmarks."""

from georeason_jax.text.steps import from_text, split_steps
from georeason_jax.traces.benchmarks.generated import generated_traces
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.reading import (
    BadRecord,
    Entry,
    iter_entries,
    iter_records,
    iter_traces,
    read_traces,
)
from georeason_jax.traces.records.own import to_record
from georeason_jax.traces.records.schemas import trace_from_record
from georeason_jax.traces.summary import summarise

__all__ = [
    "BadRecord",
    "Entry",
    "ReadOptions",
    "from_text",
    "generated_traces",
    "iter_entries",
    "iter_records",
    "iter_traces",
    "read_traces",
    "split_steps",
    "summarise",
    "to_record",
    "trace_from_record",
]
