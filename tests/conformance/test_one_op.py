"""Every kernel against LiteRT's reference, on random one-op models."""

import pytest

from support.agreement import check_random_cases
from support.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_equals_the_reference(name):
    check_random_cases(CASES[name])
