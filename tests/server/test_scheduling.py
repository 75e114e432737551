import threading

import pytest

from georeason_jax.core.runtime import between_blocks
from georeason_jax.server.scheduling import QueueFull, Scheduler


class Model:
    """Has three blocks. The first pass waits for `go`, and `at_block` may act in any block."""

    def __init__(self, capacity=100):
        self.passes, self.finished, self.at_block = [], [], lambda records: None
        self.go, entered = threading.Event(), threading.Event()

        def score(records):
            if records == ["gate"]:
                entered.set()
                assert self.go.wait(10)
                return records
            self.passes.append(records)
            for _ in range(3):
                self.at_block(records)
                between_blocks.get()()
            self.finished.append(records)
            return [1 / record for record in records]

        self.scheduler = Scheduler(score, capacity)
        self.submit(["gate"])
        assert entered.wait(10)

    def submit(self, records, size=1000):
        return self.scheduler.submit(records, size).reply

    def results(self, *replies):
        self.go.set()
        return [reply.result(10) for reply in replies]


def test_like_requests_share_a_pass_and_get_their_own_results():
    model = Model()
    assert model.results(*map(model.submit, [[1, 2], [], [4]])) == [[1, 0.5], [], [0.25]]
    assert model.passes == [[1, 2, 4]]


def test_waiting_requests_go_shortest_first():
    model = Model()
    model.results(*(model.submit([size], size) for size in (100_000, 1000, 10_000)))
    assert model.finished == [[1000], [10_000], [100_000]]


def test_a_stream_of_short_requests_interrupts_a_long_one_and_does_not_starve_it():
    model, short = Model(), []
    long = model.submit([1], 100_000)
    model.at_block = lambda _: long.done() or short.append(model.submit([2]))
    assert model.results(long) == [[1]]
    assert model.finished[0] == [2]
    assert model.passes.count([1]) == 1
    assert model.results(short[0]) == [[0.5]]


def test_a_failure_or_a_dropped_client_touches_no_other_record():
    model = Model()
    good, mixed, dropped = map(model.submit, [[2], [0, 4], [5]])
    dropped.cancel()
    [half], [failure, quarter] = model.results(good, mixed)
    assert (half, quarter, "the server failed" in failure.message) == (0.5, 0.25, True)
    assert not any(5 in records for records in model.passes)


@pytest.mark.parametrize(("leaving", "passes"), [(1, [[1, 2, 3, 4]]), (3, [[1, 2, 3, 4], [4]])])
def test_a_pass_starts_again_once_most_of_its_clients_have_left(leaving, passes):
    model = Model()
    replies = [model.submit([record]) for record in (1, 2, 3, 4)]
    model.at_block = lambda _: [reply.cancel() for reply in replies[:leaving]]
    assert model.results(replies[-1]) == [[0.25]]
    assert (model.passes, model.finished) == (passes, passes[-1:])


def test_a_full_queue_refuses_until_it_has_room():
    model = Model(capacity=4)
    first = model.submit([1, 1])
    with pytest.raises(QueueFull):
        model.submit([2, 2])
    model.results(first)
    assert model.results(model.submit([2, 2])) == [[0.5, 0.5]]
