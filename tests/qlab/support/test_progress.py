"""Each kind of long work shows one bar, which ends at its total."""

from contextlib import contextmanager

import pytest

import qlab
from qlab.support.progress import bars_shown_by

graph, x = qlab.examples.load("digits-int8"), qlab.examples.samples().x[:3]
trace = qlab.transform(graph, "remove-trivial-activation")


@pytest.fixture(autouse=True)
def all_work_is_long(monkeypatch):
    monkeypatch.setattr("qlab.support.progress._QUIET_SECONDS", 0)
    monkeypatch.delenv("QLAB_PROGRESS", raising=False)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("qlab.run(graph, x)", ["Running", 3 * 13, 3 * 13]),  # samples times nodes
        ("qlab.run(graph, x, threads=2)", ["Running", 3 * 13, 3 * 13]),
        ("qlab.run(graph, iter([x, x]))", ["Running", None, 6 * 13]),
        ("qlab.diff(graph, x, 'litert-reference')", ["Comparing", 3, 3]),
        ("qlab.verify(trace, x)", ["Verifying", 3 * 3, 3 * 3]),  # samples times applied steps
    ],
)
def test_one_bar_counts_all_the_work(call, expected):
    bars = []

    @contextmanager
    def record(title, total, done, _):
        def advance(amount):
            bar[2] += amount

        bars.append(bar := [title, total, done])
        yield advance

    with bars_shown_by(record):
        eval(call)
    assert bars == [expected]


def test_a_bar_shows_in_a_pipe_only_on_request(monkeypatch, capsys):
    qlab.run(graph, x)
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("QLAB_PROGRESS", "1")
    qlab.run(graph, x)
    assert "Running" in capsys.readouterr().err
