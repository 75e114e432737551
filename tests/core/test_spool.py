import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from georeason_jax.core.spool import Selection, Spool, scratch_array, slices


def texts(items):
    return Spool(({"text": item} for item in items), {"text": "string"}, str)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=12), st.slices(12))
def test_a_spool_and_a_selection_read_as_lists_do(items, part):
    spool = texts(items)
    assert len(spool) == len(items)
    assert list(spool) == items
    assert spool[part] == items[part]
    backwards = Selection(spool, range(len(items))[::-1])
    assert list(backwards) == items[::-1]
    assert backwards[part] == items[::-1][part]
    with pytest.raises(IndexError):
        spool[len(items)]


def test_a_large_spool_is_not_in_memory():
    tracemalloc.start()
    spool = texts(f"{number:>10000}" for number in range(3000))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1_000_000
    assert [int(text) for text in spool] == list(range(3000))


def test_a_large_scratch_array_is_not_in_memory_and_slices_cover_it_once():
    tracemalloc.start()
    array = scratch_array((400_001, 50), np.float32)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1_000_000
    for part in slices(len(array)):
        array[part] += 1
    assert (array == 1).all()
