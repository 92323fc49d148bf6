from types import SimpleNamespace

import numpy as np
import pytest

from jaxbart import BARTRegressor, limits, load
from tests.files.test_files import ROWS, SAVED


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((2 * 10**9, 1), ValueError, "2,000,000,000 rows"),
        ((2, 10**7), ValueError, "10,000,000 features"),
        ((10**9, 10**5), MemoryError, "800,000.0 GB.*fewer rows"),
    ],
)
def test_a_huge_table_is_refused_unread(shape, error, message):
    with pytest.raises(error, match=message):
        BARTRegressor().fit(np.broadcast_to(np.int8(0), shape), [0.0])


def test_too_many_draws_are_refused():
    with pytest.raises(ValueError, match=r"1,600,000,000 trees.*thin"):
        BARTRegressor(num_draws=10**6).fit([[0], [1]], [0, 1])


def test_what_cannot_fit_in_memory_is_refused_with_a_remedy(monkeypatch):
    model = load(SAVED / "version-1.jaxbart")
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: SimpleNamespace(total=150))
    with pytest.raises(MemoryError, match="means and intervals"):
        model.predict_draws(ROWS)
    with pytest.raises(MemoryError, match="num_draws"):
        BARTRegressor().fit([[0], [1]], [0, 1])
    assert model.predict_interval(ROWS).shape == (4, 2)
