"""Any warning that a test does not expect is an error."""

import numpy as np
import pandas as pd
import pytest

from tests.tables.test_columns import learn, read_table, reread

COLUMNS = {
    "uniform": lambda rng, size: rng.random(size),
    "log-normal": lambda rng, size: rng.lognormal(0, 2, size),
    "losses": lambda rng, size: -rng.pareto(2, size),
    "mostly zero": lambda rng, size: (rng.random(size) < 0.03) * rng.lognormal(0, 2, size),
    "rare counts": lambda rng, size: rng.poisson(0.05, size),
    "rare levels": lambda rng, size: [f"shop {x}" for x in rng.zipf(1.3, size)],
    "identifiers": lambda rng, size: [f"row {x}" for x in rng.integers(2000, size=size)],
}
DOSES = np.linspace(0, 10, 300)


@pytest.mark.parametrize("draw", COLUMNS.values(), ids=COLUMNS)
def test_held_out_rows_seldom_draw_a_warning(draw, recwarn):
    rng = np.random.default_rng(0)
    for size in [1, 100, 1000] * 20:
        reread(draw(rng, 300), draw(rng, size))
    assert len(recwarn) <= 1  # The chance of each is under 1 in 200.


@pytest.mark.parametrize(
    ("trained", "new", "count"),
    [
        (DOSES, [25.0], "1 of 1"),
        (DOSES, [*DOSES, -100, np.nan], "1 of 302"),
        ([0, 5, 10] * 100, [100], "1 of 1"),
        (np.exp(DOSES), 1000 * np.exp(DOSES), r"\d+ of 300"),
        (pd.date_range("2020", periods=300), ["2031-01-01"], "1 of 1"),
    ],
)
def test_far_values_are_named(trained, new, count):
    with pytest.warns(UserWarning, match=f"far outside.*'x' in {count} rows"):
        reread(trained, new)


def test_the_columns_of_an_array_are_named_by_position():
    schema = learn(np.column_stack([DOSES, DOSES]))[0]
    schema.to_matrix(read_table([[19, np.inf]]), "the model")
    with pytest.warns(UserWarning, match="range: column '1' .*from 0 to 10"):
        schema.to_matrix(read_table([[5, 100]]), "the model")


def test_new_levels_are_named_past_a_small_share():
    trained = ["Oslo", "Turku"] * 50
    reread(trained, trained[:45] + [None, ""] * 25 + ["Olso"] * 5)
    with pytest.warns(UserWarning, match=r"'x' in 6 of 100 rows \('Olso'"):
        reread(trained, trained[:94] + ["Olso"] * 6)
