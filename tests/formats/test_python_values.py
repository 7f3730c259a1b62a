from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from greenflag.errors import DataError

DAY = date(2020, 1, 2)
NOON = datetime(2020, 1, 2, 12)
PLACES = {
    "top": lambda value: value,
    "list": lambda value: [value],
    "deep": lambda value: [{"a": [value], "b": 1}],
}


@pytest.fixture(params=PLACES)
def place(request):
    return PLACES[request.param]


@pytest.mark.parametrize(
    "pair",
    [
        (DAY, NOON),
        (NOON, NOON.replace(tzinfo=timezone(timedelta(hours=5)))),
        ("a", b"b"),
        (0.5, True),
        (3, True),
        (3, np.False_),
        (DAY, 3),
        (timedelta(1), 0.5),
        (np.datetime64("2020-01-02"), np.datetime64("2020-01-02T12", "s")),
        (np.datetime64("2020-01-02T12", "s"), 0.5),
        ([1], b"ab"),
    ],
    ids=str,
)
def test_values_of_two_kinds_are_refused(rows_of, place, pair):
    for values in (list(map(place, pair)), list(map(place, reversed(pair)))):
        for source in ({"x": values}, pd.DataFrame({"x": pd.Series(values, dtype=object)})):
            with pytest.raises(DataError, match="has no single type: it mixes"):
                rows_of(source)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (["a", np.nan, pd.NA], ["a", None, None]),
        ([pd.NaT, NOON, np.nan], [None, NOON, None]),
        ([DAY, pd.NaT], [DAY, None]),
        ([1, pd.NA], [1, None]),
        ([True, np.nan], [True, None]),
        ([Decimal("1.5"), np.nan], [Decimal("1.5"), None]),
        ([1.0, np.nan, pd.NA], [1.0, np.nan, None]),
        ([3, np.float16(0.5)], [3.0, 0.5]),
        ([pd.Timestamp(1), pd.NaT], [pd.Timestamp(1), None]),
        ([pd.Timedelta(1)], [pd.Timedelta(1)]),
    ],
    ids=range(10),
)
def test_missing_values_are_null_and_the_rest_are_exact(rows_of, place, given, stored):
    found = [row["x"] for row in rows_of({"x": list(map(place, given))})]
    assert repr(found) == repr(list(map(place, stored)))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2**63, "outside the range of int64"),
        ("\ud83d", "not valid Unicode"),
        (1j, "cannot be stored"),
        ({1: 2}, "the key 1 is not text"),
        (time(5, tzinfo=timezone.utc), "cannot keep its time zone"),
    ],
    ids=range(5),
)
def test_a_value_that_cannot_be_stored_is_explained(rows_of, place, value, message):
    with pytest.raises(DataError, match=message):
        rows_of({"x": [place(value)]})
