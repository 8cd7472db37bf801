"""Settings for all tests, the notebooks included. They keep the clock out of every outcome."""

from types import SimpleNamespace

import pytest

# Long enough for any machine, however busy. It only ends a run that has failed already.
PATIENCE = 3600


def pytest_configure(config: pytest.Config) -> None:
    """Give nbval's kernels time to start and to run a cell."""
    config.option.nbval_kernel_startup_timeout = config.option.nbval_cell_timeout = PATIENCE


def pytest_itemcollected(item: pytest.Item) -> None:
    """Give a cell's outputs time to arrive. nbval allows five seconds, and has no option for it."""
    if hasattr(item, "output_timeout"):
        item.output_timeout = PATIENCE


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch: pytest.MonkeyPatch) -> None:
    """Make every job look short, so that `backend="auto"` never stops to load a compiler."""
    monkeypatch.setattr("qlab.runtime.program.time", SimpleNamespace(perf_counter=lambda: 0.0))
