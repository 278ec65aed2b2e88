"""Tests for a learner's halve.py."""

import pytest
from halve import halve


@pytest.mark.parametrize("number", [4, 5])
def test_halves(number: int) -> None:
    assert halve(number) == number / 2


class TestZero:
    def test_stays(self) -> None:
        assert halve(0) == 0

    @pytest.mark.skip(reason="next week")
    def test_sign(self) -> None:
        pass
