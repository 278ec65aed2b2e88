from leap import is_leap


def test_ordinary_year() -> None:
    assert not is_leap(2023)


def test_every_fourth_year() -> None:
    assert is_leap(2024)


def test_century() -> None:
    assert not is_leap(1900)


def test_every_fourth_century() -> None:
    assert is_leap(2000)
