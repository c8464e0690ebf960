import pytest

from chimpbench.inference.user_cells import is_same_value


@pytest.mark.parametrize(
    ("written", "saved", "expected"),
    [
        ("01", "1", True),
        ("12.50", "12,5", True),
        ("12.5", "12.6", False),
        ("True", "WAHR", True),
        ("True", "FALSE", False),
        ("", "NA", True),
        ("", "0", False),
        ("2012-01-31", "1/31/12", True),
        ("2012-01-31 18:05:09", "31.01.2012 18:05", True),
        ("2012-01-31T18:05:09", "1/31/2012 6:05:09 PM", True),
        ("2012-01-31T18:05:09", "1/31/2012 6:05:09 AM", False),
        ("2012-01-02T18:05:09", "2012-02-01T18:05:09", False),
        ("2012-01-31T18:05:09", "2012-01-31T18:05:00", False),
        ("2012-01-31T18:05:00", "2012-01-31T18:05:00+03:00", False),
        ("north", "North", False),
    ],
)
def test_reformatting_is_not_an_edit(written, saved, expected):
    assert is_same_value(written, saved) == expected
