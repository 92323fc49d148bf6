"""Files of format 1 whose weights, labels and dates are read in another way by a new fit."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxbart import load
from tests.files.test_files import SAVED

ROW = np.arange(60)
X = pd.DataFrame(
    {
        "school": pd.Categorical(ROW % 12),
        "day": [f"{1 + row % 20} Mar 2021" for row in ROW],
        "load": [f"{row % 15}.5kg" for row in ROW],
        "size": ROW * 37 % 59 / 59,
    }
)
Y = 3 * X["size"] + ROW % 12 / 4 + np.sin(ROW)
GRADE = pd.Categorical.from_codes(1 * (Y > 3), ["low", "high"], ordered=True)
WEIGHTS = 20.5 + ROW % 7
DATA = {
    "mixed": (X, Y, WEIGHTS),
    "logit": (X, GRADE, WEIGHTS),
}


@pytest.mark.parametrize("name", DATA)
def test_an_old_model_predicts_the_same_and_goes_on(name):
    model, data = load(SAVED / f"version-1-weighted-{name}.jaxbart"), DATA[name]
    expected = json.loads((SAVED / f"version-1-weighted-{name}.json").read_text())
    rows = data[0][:4]
    np.testing.assert_allclose(model.predict_interval(rows), expected["interval"], rtol=1e-4)

    assert model.fork(num_warmup=0).fit(*data).predict_draws(rows).shape[:2] == (1, 4)
    model.set_params(warm_start=True, num_draws=6).fit(*data)

    terms = model.log_likelihood(*data)
    np.testing.assert_allclose(terms[:, :4, :4], expected["log_likelihood"], rtol=1e-4)
    np.testing.assert_allclose(terms.sum(axis=2), model.traces_["log_likelihood"], rtol=1e-4)
