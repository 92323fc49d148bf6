"""The scikit-learn estimator for classification."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin

from jaxbart.estimators.base import SHARED_PARAMETERS, ForestEstimator, Loss
from jaxbart.estimators.calibration import class_level_scores
from jaxbart.estimators.class_posterior import ClassPosterior
from jaxbart.estimators.jobs import Job
from jaxbart.estimators.pooling import pool_rows
from jaxbart.forest.arguments import check_choice, check_number
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.hosts import Hosts
from jaxbart.limits import check_table_size
from jaxbart.messages import refuse_rows, warn
from jaxbart.models import classification as models
from jaxbart.tables.inputs import read_outcome
from jaxbart.tables.labels import check_labels, find_classes, number_labels
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table, read_table
from jaxbart.tables.weights import Weighting, check_weights, rows_with_weight, weigh

PROBIT_REACH = 3.0
LOGIT_REACH = 5.0  # Log odds are about 1.7 times the probit.
MOST_REPEATS = 10  # Probit pays for every repeat of a row, so past this mean weight, take logit.


@dataclass(kw_only=True, eq=False, repr=False)
class BARTClassifier(ClassifierMixin, ForestEstimator[ClassPosterior]):
    __doc__ = f"""Bayesian additive regression trees for two classes or more.

    Parameters
    ----------
    link : {{"auto", "probit", "logit"}}
        Probit takes two classes and whole weights, and "auto" chooses it where it can.
    num_trees : int
        The trees behind the odds of two classes. Under logit, each class has half as many.
    k : float, optional
        The prior standard deviation is `3 / k` for the probit, and `5 / k` for the log odds of two
        classes. By default `k` is sampled.
    offset : float or array_like of shape (class,), optional
        The prior mean of the second class's probit or log odds, or under logit of each class's
        log probability. By default it matches the shares of the classes.
    weight_type : {{"auto", "repeats", "survey"}}
        Whether `sample_weight` counts equal rows, or does so after scaling to its effective sample
        size. "auto" takes whole numbers for repeats, and others for survey weights.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray, shape (class,)
        The labels, which order all probabilities: in their declared order, or else sorted.
    link_ : str
    offset_ : float or ndarray
        A number for two classes, and otherwise one per class.
    split_net_, n_features_in_, feature_names_in_
        As for `BARTRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTClassifier
    >>> X = np.random.default_rng(0).random((200, 3))
    >>> y = np.where(X[:, 0] > 0.5, "high", "low")
    >>> model = BARTClassifier(num_draws=100, random_state=0).fit(X, y)
    >>> model.predict([[0.9, 0.5, 0.5]]).tolist()
    ['high']
    >>> model.predict_interval(X).shape
    (200, 2, 2)
    """

    _spans_hosts = True
    _usual_warmup = 2000  # A label says little, so the scale and the trees settle slowly.

    link: str = "auto"
    offset: ArrayLike | None = None
    weight_type: str = "auto"
    thin: int = 3

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Sample the posterior. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array_like or pandas, Polars or Arrow table, shape (row, feature)
        y : array_like, shape (row,)
            Text, whole numbers or booleans.
        sample_weight : array_like, shape (row,), optional
            As `weight_type` says. Zero drops a row.

        Returns
        -------
        self
        """
        self._check_settings()
        hosts = self._placement.hosts
        with hosts.together():
            table = read_table(X)
            labels = check_labels(read_outcome(y, table))
            rows, weights = rows_with_weight(sample_weight, table)
        weighting = Weighting.learn(self.weight_type, weights, False, hosts)
        weights = weighting.in_fit(weights)
        classes, y = number_labels(labels.take(rows), hosts, self._earlier.classes)
        _warn_of_order(classes)
        if len(classes) == 1:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}, among the rows with weight. "
                "A classifier needs two or more."
            )
        is_probit = self._choose_link(len(classes), weights, hosts) == "probit"
        totals = hosts.sum(np.bincount(y, weights, len(classes)))
        offsets = self._offsets(totals, is_probit)
        num_trees = int(self.num_trees) if is_probit else -(-int(self.num_trees) // 2)
        self._check_storage(num_trees * len(offsets), len(classes))

        schema, X = Schema.learn(table, rows, (), hosts, self._earlier.schema)
        job = self._plan(schema, X, y, weights, weighted=sample_weight is not None)
        scores = class_level_scores(X, schema, y, weights, totals, hosts)
        net = SplitNet.from_data(X, self.cutpoints, scores, hosts)
        reach, leaves = (
            (PROBIT_REACH, "gaussian") if is_probit else (LOGIT_REACH / 2**0.5, "log-gamma")
        )
        prior = self._forest_prior(schema, net, reach, leaves, num_trees=num_trees)
        if self.prior_only:
            forests, run = self._draw_from_prior(job, prior, net, len(offsets)), None
        else:
            amounts = (weights * (y == label) for label in range(len(classes)))
            bins, counts = pool_rows(net.bin(X), *amounts)
            model = (_probit if is_probit else _logit)(job, bins, prior, counts, offsets)
            gibbs = models.PROBIT if is_probit else models.LOGIT
            live = np.flatnonzero(model.bins.is_data)
            done = job.sample(gibbs, model, live, self._encoder(schema, net), None, totals.sum())
            forests, run = done.forests, done.run
        fields = schema, net, forests, classes, offsets, int(self.num_chains)
        return self._adopt(ClassPosterior(*fields, state=run, weighting=weighting))

    def _choose_link(self, num_classes: int, weights: np.ndarray, hosts: Hosts) -> str:
        check_choice("link", self.link, ("auto", "probit", "logit"))
        is_whole = all(hosts.gather(np.array_equal(weights, weights.round())))
        if self.link == "probit" and (num_classes > 2 or not is_whole):
            cause = f"y has {num_classes} classes" if is_whole else "sample_weight has fractions"
            raise ValueError(
                f'link="probit" takes two classes and whole weights, but {cause}. Use link="logit".'
            )
        if self.link != "auto":
            return self.link
        suits_probit = num_classes == 2 and is_whole and hosts.mean(weights) <= MOST_REPEATS
        return "probit" if suits_probit else "logit"

    def _offsets(self, totals: np.ndarray, is_probit: bool) -> np.ndarray:
        if self.offset is None:
            logs = np.log(totals / totals.sum())
            return (special.ndtri_exp(logs[1:]) if is_probit else logs).astype(np.float32)
        given = np.array(self.offset, object)
        if given.shape != (() if len(totals) == 2 else totals.shape):
            raise ValueError(
                "offset must be one number for two classes, and otherwise one per class; y has "
                f"{len(totals)} classes, and offset is {self.offset!r}."
            )
        for offset in given.flat:
            check_number("offset", offset, -40, 40)
        return np.append([] if is_probit or given.ndim else [0], given).astype(np.float32)

    def _adopt(self, posterior: ClassPosterior) -> Self:
        offsets = posterior.offsets.astype(float)
        self.classes_ = posterior.classes.copy()
        self.link_ = "probit" if len(offsets) == 1 else "logit"
        self.offset_ = offsets if len(offsets) > 2 else float(offsets[-1] - offsets[:-1].sum())
        return super()._adopt(posterior)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the `(row, class)` posterior mean probabilities, in the order of `classes_`."""
        return self._fitted.mean(self._bin(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give the most probable label of each row."""
        return self._fitted.classes[self.predict_proba(X).argmax(axis=1)]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Give the share of labels that `predict` gets right; arguments as for `fit`."""
        table = read_table(X)
        labels = find_classes(read_outcome(y, table), self._fitted.classes)
        is_right = labels == self.predict_proba(table).argmax(axis=1)
        return float(np.average(is_right, weights=check_weights(sample_weight, table)))

    def predict_draws(self, X: Any) -> np.ndarray:
        """Give `(chain, draw, row, class)` draws of the probabilities."""
        return self._fitted.draws(self._bin(X))

    def _f(self, X: Any) -> np.ndarray:
        draws = self.predict_draws(X)
        return draws[..., 1] if len(self.classes_) == 2 else draws

    def log_likelihood(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Give the `(chain, draw, row)` log probability of each label, times its weight."""
        posterior, table = self._fitted, read_table(X)
        factors = posterior.weighting.in_likelihood(sample_weight, table)[1]
        labels = self._number(y, table, factors > 0)
        return weigh(posterior.log_probabilities(self._bin(table), labels), factors)

    def _number(self, y: Any, table: Table, matters: np.ndarray | bool = True) -> np.ndarray:
        """Give each label's place in `classes_`."""
        labels = find_classes(read_outcome(y, table), self._fitted.classes)
        refuse_rows("y holds a class that the fit never saw", (labels < 0) & matters)
        return labels.clip(0)

    def _loss(self, X: Any, y: Any) -> tuple[str, Loss]:
        labels = self._number(y, read_table(X))
        return "Rise in log loss", lambda sums, rows: self._posterior.losses(sums, labels[rows])

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Give `(row, class, 2)` central intervals, each of which has probability `level`."""
        check_number("level", level, 0, 1)
        return self._fitted.interval(self._bin(X), level)


def _warn_of_order(classes: np.ndarray) -> None:
    if np.any(classes[1:] < classes[:-1]):
        warn(
            f"classes_ and the probabilities have the order {classes[:10].tolist()}, but "
            "scikit-learn's metrics of probabilities, such as roc_auc and log_loss, take the "
            "classes to be sorted. To use those, pass y as integer codes, such as y.cat.codes."
        )


def _probit(
    job: Job, bins: Bins, prior: ForestPrior, counts: np.ndarray, offsets: np.ndarray
) -> models.Probit:
    with job.placement.hosts.together():
        check_table_size(int(counts.sum()), len(bins.codes))
    labels, rows = np.divmod(
        np.repeat(np.arange(counts.size), np.int64(counts).flat), bins.num_rows
    )
    bins = job.placement.widen(bins.take(rows))
    return models.Probit(bins.with_padding(), prior, bins.pad_on_host(2 * labels - 1), offsets[0])


def _logit(
    job: Job, bins: Bins, prior: ForestPrior, counts: np.ndarray, offsets: Any
) -> models.Logit:
    bins = job.placement.widen(bins)
    return models.Logit(bins.with_padding(), prior, bins.pad_on_host(counts), offsets)
