import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxbart import (
    BARTCausal,
    BARTClassifier,
    BARTCounts,
    BARTDensity,
    BARTHeteroscedastic,
    BARTMixed,
    BARTModel,
    BARTRegressor,
)
from jaxbart.tables.inputs import check_outcome
from jaxbart.tables.table import read_table

SMALL = {"num_trees": 32, "num_chains": 1, "num_warmup": 50, "num_draws": 20, "max_depth": 2}
SMALL |= {"thin": 1, "k": 2, "sparse": False, "random_state": 0}


class Study(BARTCausal):
    """scikit-learn's checks pass no treatment, so here every other row is treated."""

    def _treatment(self, X):
        table = read_table(X)
        return np.arange(table.num_rows) % 2 if table.num_rows > 1 else [1]

    def fit(self, X, y):
        return super().fit(X, y, self._treatment(X), propensity=0.5)

    def predict(self, X):
        return super().predict(X, 1, propensity=0.5)

    def score(self, X, y):
        return super().score(X, y, 1, propensity=0.5)


class Counts(BARTCounts):
    """The checks' outcomes are not whole."""

    def fit(self, X, y):
        table = read_table(X)
        return super().fit(table, np.abs(3 * check_outcome(y, table)).round())

    def score(self, X, y):
        return super().score(X, np.abs(3 * np.asarray(y)).round())


@pytest.fixture(autouse=True)
def _groups_of_one_row(monkeypatch):
    """The checks' tables have no groups, so each value of their first column has to be one."""
    monkeypatch.setattr("jaxbart.estimators.design.check_replicates", lambda *_: None)
    # All features would then belong to the groups, and trading them doubles the compiling.
    monkeypatch.setattr("jaxbart.estimators.sampling.find_trades", lambda *_: ())


def expected_failures(estimator):
    reasons = {}
    if isinstance(estimator, BARTRegressor | BARTModel):
        reasons["check_sample_weight_equivalence_on_dense_data"] = "a weight is a precision"
    if isinstance(estimator, BARTMixed):
        reasons["check_estimators_pickle"] = "its table has missing groups, which are refused"
    return reasons


ESTIMATORS = [BARTRegressor(**SMALL), BARTClassifier(**SMALL), BARTDensity(num_nodes=2000, **SMALL)]
ESTIMATORS += [BARTModel(**SMALL), BARTHeteroscedastic(num_noise_trees=16, **SMALL)]
ESTIMATORS += [Counts(family="poisson", **SMALL), Study(num_effect_trees=16, **SMALL)]
ESTIMATORS += [BARTMixed(group=0, family="normal", **SMALL)]


@pytest.mark.filterwarnings("ignore:The 2,000 nodes missed")  # Few, for speed.
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_search_passes_the_offset_to_fit_and_score():
    rng = np.random.default_rng(0)
    X, offset = rng.random((60, 3)), rng.normal(0, 10, 60)
    with config_context(enable_metadata_routing=True):
        by_row = {"offset": offset}
        scores = cross_val_score(BARTRegressor(**SMALL), X, offset + X[:, 0], cv=2, params=by_row)
    assert scores.min() > 0.99
