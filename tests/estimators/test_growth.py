"""A table that gains rows, and single draws as functions."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from jaxbart import BARTModel, BARTRegressor, SplitNet
from jaxbart.chains.draws import ForestDraws
from jaxbart.estimators.growth import _move_cuts
from jaxbart.terms import Groups, Linear
from tests import reference as ref
from tests.monte_carlo import assert_mean

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"x": np.sort(RNG.random(240)), "z": RNG.random(240), "shop": np.arange(240) // 20}
)
Y = 100 * X["x"] ** 3 + 5 * (X["z"] > 0.5) + RNG.normal(size=240)
SETTINGS = {"num_trees": 32, "max_depth": 2, "k": 2, "sparse": False, "random_state": 0}
SETTINGS |= {"num_chains": 16, "num_warmup": 1500, "num_draws": 300, "thin": 1}


@pytest.mark.parametrize(
    "model",
    [BARTRegressor(**SETTINGS), BARTModel("normal", [Linear(["z"]), Groups("shop")], **SETTINGS)],
    ids=["trees", "groups"],
)
def test_an_update_has_the_posterior_of_a_fresh_fit(model, compilations, monkeypatch):
    """The new rows have a new group, and lie past the old cutpoints and the old range of y."""
    model, fresh = clone(model).fit(X[:220], Y[:220]), clone(model).fit(X, Y)
    model.update(X[:220], Y[:220])
    compilations.clear()

    model.update(X, Y)

    assert not compilations
    ours, theirs = (np.dstack([x.sigma_, x.traces_["f"][..., ::6]]).mean(1) for x in (model, fresh))
    assert_mean(ours, reference=theirs)
    before = model.sigma_
    assert np.array_equal(
        model.set_params(warm_start=True, num_draws=310).fit(X, Y).sigma_[:, :300], before
    )
    with pytest.raises(ValueError, match="columns of the last fit"):
        model.update(X.assign(more=1), Y)


def test_an_update_starts_from_the_old_states():
    model = BARTRegressor(**SETTINGS).fit(X[:238], Y[:238]).set_params(num_warmup=0, num_draws=1)
    assert model.update(X, 1 + Y).sigma_.mean() < 0.7 * clone(model).fit(X, Y).sigma_.mean()


@pytest.mark.parametrize("seed", range(5))
def test_moved_rules_keep_their_values_and_stay_inside_their_boxes(seed):
    rng, cuts = np.random.default_rng(seed), np.arange(12.0)
    nets = [
        SplitNet.from_data(np.zeros((1, 2)), [x, x])
        for x in (cuts, np.arange(0, 12, 0.5), cuts[::5])
    ]
    forest = ref.random_forest(rng, nets[0].num_cuts, 50, 5)
    draws = ForestDraws.from_heaps(jax.tree.map(lambda heap: heap[None], forest))

    finer, coarser = (_move_cuts(draws, nets[0], net) for net in nets[1:])

    np.testing.assert_array_equal(finer.cut, 2 * draws.cut - 1)
    np.testing.assert_array_equal(finer.value, draws.value)
    assert 0 < len(coarser.cut) < len(draws.cut)
    for tree in ref.to_trees(coarser.to_heaps(forest)):
        for slot, (column, cut) in tree.items():
            for climb in range(1, slot.bit_length()):
                above, is_right = tree[slot >> climb], slot >> climb - 1 & 1
                assert above[0] != column or (cut > above[1] if is_right else cut < above[1])


def test_a_sampled_function_is_one_of_the_draws():
    model = BARTRegressor(**SETTINGS).fit(X, Y)
    draws = model.predict_draws(X[::30]).reshape(-1, 8)

    first, again, other = (jax.jit(model.sample_function(x))(X[::30].to_numpy()) for x in (1, 1, 2))

    np.testing.assert_array_equal(first, again)
    assert np.abs(draws - first).max(axis=1).min() < 1e-3 < np.abs(first - other).max()
