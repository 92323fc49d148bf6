import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxbart import BARTClassifier, BARTDensity, BARTRegressor

SMALL = {"num_trees": 32, "num_chains": 1, "num_warmup": 50, "num_draws": 20, "max_depth": 2}
SMALL |= {"thin": 1, "k": 2, "sparse": False, "random_state": 0}
EXPECTED_FAILURES = {
    BARTRegressor: {
        "check_sample_weight_equivalence_on_dense_data": "a weight is a precision, not a count"
    }
}


@pytest.mark.filterwarnings("ignore:The 2,000 nodes missed")  # Few, for speed.
@parametrize_with_checks(
    [BARTRegressor(**SMALL), BARTClassifier(**SMALL), BARTDensity(num_nodes=2000, **SMALL)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(type(estimator), {}),
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_search_passes_the_offset_to_fit_and_score():
    rng = np.random.default_rng(0)
    X, offset = rng.random((60, 3)), rng.normal(0, 10, 60)
    with config_context(enable_metadata_routing=True):
        by_row = {"offset": offset}
        scores = cross_val_score(BARTRegressor(**SMALL), X, offset + X[:, 0], cv=2, params=by_row)
    assert scores.min() > 0.99
