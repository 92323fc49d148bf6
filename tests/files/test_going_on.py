"""Each model of format 1 opens with the same results, and goes on under the same posterior."""

import json

import numpy as np
import pytest

from jaxbart import load
from tests.files.saved import studies
from tests.files.test_files import SAVED
from tests.monte_carlo import assert_mean

pytestmark = pytest.mark.filterwarnings("ignore:X has levels that the fit never saw")


def opened(name):
    expected = json.loads((SAVED / f"going-on-{name}.json").read_text())
    return load(SAVED / f"going-on-{name}.jaxbart"), expected


def assert_same(model, name, expected, but=()):
    found = studies.results(model, name)
    assert found.keys() == expected.keys() - {"long run"}
    for key in found.keys() - set(but):
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", studies.STUDIES)
def test_a_model_opens_whole_and_can_be_saved_again(name, tmp_path):
    model, expected = opened(name)
    assert_same(model, name, expected)
    model.save(tmp_path / "model")
    assert_same(load(tmp_path / "model"), name, expected)


@pytest.mark.parametrize("name", studies.STUDIES)
def test_its_chains_go_on_under_the_same_posterior(name):
    model, expected = opened(name)

    forked = studies.fit(model.fork(6, num_warmup=200, num_draws=100), name)
    studies.fit(model.set_params(warm_start=True, num_draws=10), name)

    assert_mean(studies.chain_means(forked), reference=expected["long run"])
    assert_same(model, name, expected, but=["interval"])
    assert model.sweeps_[-1] == 1100
