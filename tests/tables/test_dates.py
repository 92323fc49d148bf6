import numpy as np
import pandas as pd
import pytest

from tests.tables.test_columns import as_table, learn, reread

DAY_FORMS = ["%d %b %Y", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d%b%Y"]
TIME_FORMS = ["%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M GMT", "%H:%M %d-%m-%Y", "%Y%m%dT%H%M"]
FORMS = dict.fromkeys(DAY_FORMS, "D") | dict.fromkeys(TIME_FORMS, "m")
FORMS |= dict.fromkeys(["%b %Y", "%Y-%m", "%m/%Y"], "M")


def seconds(moments):
    return np.array(moments, "M8[s]").astype(float)


@pytest.mark.parametrize(("form", "unit"), FORMS.items())
def test_random_dates_come_back_from_text(form, unit):
    draws = np.random.default_rng(0).integers(-2 * 10**9, 3 * 10**9, 60)
    moments = draws.astype("M8[s]").astype(f"M8[{unit}]").astype("M8[s]")
    texts = list(pd.DatetimeIndex(moments).strftime(form))

    schema, matrix = learn(as_table(texts))

    assert schema.features[0].kind == "date"
    np.testing.assert_array_equal(matrix[:, 0], seconds(moments))


@pytest.mark.parametrize(
    ("trained", "new", "expected"),
    [
        ("25/03/2021", "01/02/2021", "2021-02-01"),
        ("03/25/2021", "01/02/2021", "2021-01-02"),
        ("25/03/2021", "03/25/2021", "2021-03-25"),
        ("2021-03-25", "1 Mar 2021 10:00 UTC+2", "2021-03-01T08:00"),
    ],
)
def test_the_order_of_day_and_month_is_kept_for_new_rows(trained, new, expected):
    assert reread([trained], [new]) == seconds([expected])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (["01/02/2021"], "may have the day or the month first"),
        (["25/03/2021", "03/25/2021"], "'25/03/2021' has the day first and '03/25/2021' the month"),
        (["25/03/21"], "year of four digits"),
        (["2021-03-01 10:00 CST"], "unambiguous time zone"),
        (["30 Feb 2021"], "cannot be read as a date"),
    ],
)
def test_a_doubtful_date_is_refused_with_the_cause(new, message):
    with pytest.raises(ValueError, match=f"Column 'x'.*{message}"):
        reread(["2021-03-25"], new)
