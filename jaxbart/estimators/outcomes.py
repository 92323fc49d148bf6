"""The predictions of y that `BARTModel` and its presets share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score

from jaxbart.estimators.composed import ModelEstimator
from jaxbart.families.mixtures import central
from jaxbart.forest.arguments import check_choice, check_number
from jaxbart.posterior.rows import Rows
from jaxbart.tables.inputs import check_outcome, check_seed, read_outcome
from jaxbart.tables.labels import find_classes
from jaxbart.tables.table import read_table
from jaxbart.tables.weights import check_weights, weigh


@dataclass(kw_only=True, eq=False, repr=False)
class OutcomeEstimator(ModelEstimator):
    """Predicts y. `**by_row` stands for the `offset`, `exposure` or `trials` of the new rows.

    Each of those is needed if `fit` had it. Where y has classes or columns, they come after the
    rows in every result.
    """

    def _rows(self, X: Any, sample_weight: Any = None, **by_row: Any) -> Rows:
        posterior, table = self.posterior_, read_table(X)
        noise = None if sample_weight is None else posterior.weighting.noise(sample_weight, table)
        return posterior.rows(table, noise, **by_row)

    def predict(self, X: Any, return_std: bool = False, **by_row: Any) -> Any:
        """Give the posterior mean of y, or of several classes the most probable label.

        Parameters
        ----------
        X : array_like or table, shape (row, feature)
            A table's columns are matched by name, and others are ignored.
        return_std : bool
            Whether to add the standard deviation of a new observation that is given no weight.
        **by_row
            The `offset`, `exposure` or `trials` of these rows, if `fit` had them.

        Returns
        -------
        mean : ndarray, shape (row,)
        std : ndarray, shape (row,)
            Only with `return_std`.
        """
        posterior, rows, by_class = self.posterior_, self._rows(X, **by_row), self._by_class
        if by_class and return_std:
            raise ValueError("Labels have no standard deviation. See predict_interval.")
        mean = posterior.mean(rows, by_class).T
        if posterior.classes is not None and by_class:
            return posterior.classes[mean.argmax(axis=1)]
        return (mean, posterior.sd(rows).T) if return_std else mean

    def _predict_proba(self, X: Any, **by_row: Any) -> np.ndarray:
        if not self.posterior_.num_classes:
            raise ValueError("predict_proba needs a family of classes. Use predict.")
        return self._posterior.mean(self._rows(X, **by_row), by_class=True).T

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **by_row: Any
    ) -> float:
        """Give the R² of `predict`, or the share of labels that it gets right."""
        posterior, table = self.posterior_, read_table(X)
        rows, weights = self._rows(table, **by_row), check_weights(sample_weight, table)
        if posterior.classes is None:
            y = posterior.read_columns(y, table).T if posterior.entries else check_outcome(y, table)
            return float(r2_score(y, posterior.mean(rows).T, sample_weight=weights))
        if not self._by_class:
            return float(
                r2_score(
                    posterior.read_outcome(y, table, rows),
                    posterior.mean(rows),
                    sample_weight=weights,
                )
            )
        labels = find_classes(read_outcome(y, table), posterior.classes)
        return float(
            np.average(labels == posterior.mean(rows, True).argmax(axis=0), weights=weights)
        )

    def predict_draws(self, X: Any, **by_row: Any) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the mean of y, or of the chance of each class."""
        return self.posterior_.mean_draws(self._rows(X, **by_row), self._by_class)

    def predictor_draws(self, X: Any, **by_row: Any) -> dict[Any, np.ndarray]:
        """Give `(chain, draw, row)` draws of each predictor on the link's scale, by its name."""
        posterior, rows, found = self.posterior_, self._rows(X, **by_row), dict[Any, np.ndarray]()
        for name, predictor in posterior.calibration.predictors.items():
            draws = posterior.link_draws(rows, name)
            by_entry = zip(posterior.entry_names, np.moveaxis(draws, -1, 0), strict=True)
            found |= dict(by_entry) if predictor.size else {name: draws}
        return found

    def predict_quantiles(
        self,
        X: Any,
        quantiles: ArrayLike,
        kind: str = "auto",
        *,
        sample_weight: ArrayLike | None = None,
        **by_row: Any,
    ) -> np.ndarray:
        """Give `(row, quantile)` posterior quantiles. They are the same at each call.

        Parameters
        ----------
        X, **by_row
            As for `predict`.
        quantiles : array_like, shape (quantile,)
            Between 0 and 1.
        kind : {"auto", "observation", "mean"}
            Whether they are of a new y or of its mean. "auto" is the first, except that of classes
            it gives the quantiles of their chances.
        sample_weight : array_like, shape (row,), optional
            The precisions of the new observations. By default they have the mean training weight,
            or 1 under `weight_type="precision"`. Repeats and survey weights change nothing here.

        Returns
        -------
        ndarray, shape (row, quantile)
        """
        check_choice("kind", kind, ("auto", "observation", "mean"))
        for share in np.array(quantiles, object).flat if np.size(quantiles) else [quantiles]:
            check_number("A quantile", share, 0, 1)
        posterior, shares = self.posterior_, np.ravel(quantiles).astype(float)
        if kind == "mean" or (kind == "auto" and posterior.num_classes):
            found = posterior.mean_quantiles(self._rows(X, **by_row), shares, self._by_class)
        else:
            found = posterior.quantiles(self._rows(X, sample_weight, **by_row), shares)
            found = found if posterior.classes is None else posterior.classes[found.astype(int)]
        return np.moveaxis(found, -1, 0)

    def predict_interval(
        self, X: Any, level: float = 0.9, kind: str = "auto", **by_row: Any
    ) -> np.ndarray:
        """Give `(row, 2)` central intervals that hold `level`; see `predict_quantiles`.

        A count's interval includes its ends, and so holds `level` or more.
        """
        check_number("level", level, 0, 1)
        return self.predict_quantiles(X, central(level), kind, **by_row)

    def log_likelihood(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **by_row: Any
    ) -> np.ndarray:
        """Give the `(chain, draw, row)` log density of each y; arguments as for `fit`.

        Weights that count rows multiply it, on the scale that they had in the fit.
        """
        posterior, table = self.posterior_, read_table(X)
        noise, factors = posterior.weighting.in_likelihood(sample_weight, table)
        rows = posterior.rows(table, noise, **by_row)
        outcomes = posterior.read_outcome(y, table, rows, factors > 0)
        return weigh(posterior.log_densities(rows, outcomes), factors)

    def sample_predictive(self, X: Any, *, random_state: Any = None, **by_row: Any) -> np.ndarray:
        """Draw a new y at each row for each posterior draw, as `(chain, draw, row)`.

        `**by_row` is as for `predict_quantiles`. The noise is fresh unless it has a `random_state`.
        """
        return self.posterior_.sample(self._rows(X, **by_row), check_seed(random_state))
