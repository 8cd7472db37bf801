from statistics import NormalDist

import numpy as np
import pytest

import qlab

BELL = np.float32([NormalDist().inv_cdf((i + 0.5) / 50_000) for i in range(50_000)])


def chosen(name, values, codes=256):
    b = qlab.Builder()
    graph = b.build(b.op("identity", b.input("x", "float32", (1, len(values)))))
    seen = qlab.profile(graph, np.float32(values))["x"].distribution
    return qlab.current_registry().calibrators[name].choose(seen, codes)


def test_minmax_takes_in_an_outlier_and_percentile_does_not():
    values = np.append(BELL, 40)
    assert chosen("minmax", values) == (BELL[0], 40)
    assert chosen("percentile", values) == pytest.approx(
        np.quantile(values, [1e-4, 1 - 1e-4]), abs=0.06
    )


@pytest.mark.parametrize("codes", [8, 16, 256])
def test_mse_finds_the_least_error_that_a_real_quantizer_makes(codes):
    def error(low, high):
        step = (high - low) / (codes - 1)
        return np.mean(
            (np.clip(np.rint((BELL - low) / step), 0, codes - 1) * step + low - BELL) ** 2
        )

    best = min(error(-end, end) for end in np.linspace(1, 4.3, 100))
    assert error(*chosen("mse", BELL, codes)) <= 1.02 * best


def test_entropy_cuts_a_thin_tail_and_keeps_a_flat_spread():
    assert 3 < chosen("entropy", np.append(BELL, 20))[1] < 6
    assert chosen("entropy", np.linspace(0, 1, 50_000))[1] > 0.98
