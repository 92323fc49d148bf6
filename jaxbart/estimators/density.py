"""The scikit-learn estimator for densities."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from jaxbart.chains.placement import find_device
from jaxbart.chains.prediction import Predictor
from jaxbart.density.domain import Domain, cut_box, find_bounds
from jaxbart.density.integration import Integrator
from jaxbart.density.posterior import DensityPosterior
from jaxbart.density.quadrature import Proposal, count_cells
from jaxbart.density.sampler import DENSITY
from jaxbart.density.tails import Tails
from jaxbart.estimators.base import SHARED_PARAMETERS, ForestEstimator
from jaxbart.families.calibration import Predictor as Scale
from jaxbart.forest.arguments import check_count, check_number
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import NUM_CUTS, SplitNet
from jaxbart.limits import DENSITY_FEATURE_LIMIT, ROW_LIMIT, check_table_size
from jaxbart.model.forms import POISSON
from jaxbart.model.loop import Place
from jaxbart.tables.inputs import check_seed
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import read_table
from jaxbart.tables.weights import Weighting, rows_with_weight, weigh
from jaxbart.terms.base import Context
from jaxbart.terms.trees import Trees

REACH = 5.0
NODES_PER_ROW, LEAST_NODES = 10, 2**14
LEAST_EXACT_CUTS = 63  # With fewer per feature, exact cells would blur the density's jumps.
MISSED_MASS_LIMIT = 0.2


@dataclass(kw_only=True, eq=False, repr=False)
class BARTDensity(DensityMixin, ForestEstimator[DensityPosterior]):
    __doc__ = f"""A density that on a box is proportional to `exp(f)` for a sum of trees `f`.

    The leaves are log-gamma, where those of Jeong and Ročková (2023) are normal.

    Parameters
    ----------
    bounds : list of (low, high), or mapping by column name, optional
        The box. An end or a pair that is None lies a quarter of the data's range beyond the data,
        and the density has a tail past it. For a duration, a number counts seconds.
    num_nodes : int, optional
        The points that integrate `exp(f)`; by default ten per row, and 16,384 or more. If the box
        has no more cells than this, the integral is exact.
    num_trees : int
    k : float or None
        The prior standard deviation of `f` is `5 / k`. None samples `k`.
    weight_type : {{"auto", "repeats", "survey"}}
        As for `BARTClassifier`.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    bounds_ : ndarray, shape (feature, 2)
    integral_error_ : float
        The standard error of the density's integral, which is 1. It is 0 if that is exact.
    split_net_, n_features_in_, feature_names_in_
        As for `BARTRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTDensity
    >>> X = np.random.default_rng(0).uniform(0, 0.5, (1000, 1))
    >>> model = BARTDensity(bounds=[(0, 1)], random_state=0).fit(X)
    >>> np.exp(model.score_samples([[0.25], [0.75]])).round()
    array([2., 0.])
    >>> model.sample(5).shape
    (5, 1)
    """

    _usual_warmup = 1000

    bounds: Any = None
    num_nodes: int | None = None
    weight_type: str = "auto"
    num_trees: int = 50
    num_draws: int = 125
    thin: int = 4
    k: float | None = 2.0
    sparse: bool | str = False

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Sample the posterior. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array_like or pandas, Polars or Arrow table, shape (row, feature)
        y : None
            Ignored.
        sample_weight : array_like, shape (row,), optional
            As `weight_type` says. Zero drops a row.

        Returns
        -------
        self
        """
        self._check_settings()
        table = read_table(X)
        check_count("The number of features", table.num_columns, 1, DENSITY_FEATURE_LIMIT)
        rows, weights = rows_with_weight(sample_weight, table)
        weighting = Weighting.learn(self.weight_type, weights, False)
        weights = weighting.in_fit(weights)
        num_nodes = self._count_nodes(len(weights))
        schema, X = Schema.learn(table, rows, earlier=self._earlier.schema)
        schema = schema.without_ranges()  # A low density is the answer far from the data.
        job = self._plan(schema, X, weights, weighted=sample_weight is not None)
        bounds, margins = find_bounds(X, schema, self.bounds)
        net, domain = self._divide_box(X, schema, bounds, weights, num_nodes)
        context = Context(
            table,
            schema,
            X,
            job.placement.hosts,
            Scale(POISSON, reach=REACH),
            [],
            self._tree_settings,
        )
        prior = Trees().on(Place("trees", "f"), list(range(X.shape[1])), context).prior(net)
        proposal = None
        if count_cells(domain.volumes) > num_nodes:
            proposal = Proposal.create(job.generator, domain.volumes, domain.cells(X), weights)

        integrator = Integrator(net, domain, proposal, num_nodes)
        if self.prior_only:
            draws, run = {"trees": {"forest": job.draw_forests(prior, net)}}, None
        else:
            model = integrator.model(job, prior, X, weights)
            units = {"log_likelihood": (weights @ domain.log_flat_density(X), 1)}

            def encode(X: Any) -> tuple[Bins, dict[str, Any]]:
                return net.encode(schema.to_matrix(read_table(X), type(self).__name__)), {}

            observed = np.flatnonzero(model.counts)
            done = job.sample(DENSITY, model, net, observed, encode, units, weights.sum())
            draws, run = done.draws, done.run

        log_integrals, error = np.zeros(0), np.nan
        if draws:
            predictor = Predictor(draws["trees"]["forest"], device=self.device)
            log_integrals, error = integrator.log_integrals(job.generator, predictor)
            if proposal and run:
                expected_count = np.exp(np.median(run.trace("log_rate").ravel() + log_integrals))
                _warn_of_missed_mass(weights.sum(), expected_count, num_nodes)
        fields: Any = {
            "estimator": job.recipe["model"],
            "schema": schema,
            "net": net,
            "draws": draws,
        }
        fields |= {"shape": run.shape if run else job.shape, "state": run, "weighting": weighting}
        fields |= {"domain": domain, "proposal": proposal, "tails": Tails.create(domain, margins)}
        fields["log_integrals"] = log_integrals.reshape(self.num_chains, -1)
        return self._adopt(DensityPosterior(**fields, integral_error=error))

    def _count_nodes(self, num_rows: int) -> int:
        count = self.num_nodes
        if count is None:
            count = max(NODES_PER_ROW * num_rows, LEAST_NODES)
        check_count("num_nodes", count, 1, ROW_LIMIT)
        return int(count)

    def _divide_box(
        self, X: np.ndarray, schema: Schema, bounds: np.ndarray, weights: np.ndarray, num_nodes: int
    ) -> tuple[SplitNet, Domain]:
        """Cut the box as finely as exact cells allow, or if that is too coarse, in full."""
        missing = np.average(np.isnan(X), axis=0, weights=weights)
        sizes = [
            len(f.levels) + (m > 0)
            for f, m in zip(schema.features, missing, strict=True)
            if f.levels
        ]
        room = (num_nodes / np.prod(sizes, dtype=float)) ** (1 / max(X.shape[1] - len(sizes), 1))
        num_cuts = int(room + 1e-9) - 1 - bool(missing.any())
        num_cuts = num_cuts if LEAST_EXACT_CUTS <= num_cuts < NUM_CUTS else NUM_CUTS
        net = cut_box(X, schema, bounds, self.cutpoints, num_cuts)
        domain = Domain.create(net, bounds, missing)
        check_table_size(
            min(num_nodes, count_cells(domain.volumes)), X.shape[1], "The set of nodes"
        )
        return net, domain

    def _adopt(self, posterior: DensityPosterior) -> Self:
        self.bounds_ = posterior.domain.edges[:, [0, -1]]
        self.integral_error_ = posterior.integral_error
        return super()._adopt(posterior)

    def encode(self, X: Any) -> Bins:
        with jax.default_device(find_device(self.device)):
            return self.posterior_.net.encode(self._posterior.read(X))

    def to_jax(self, *, draws: bool = False) -> Any:
        return self.posterior_.to_jax(draws)

    def score_samples(self, X: Any) -> np.ndarray:
        """Give the `(row,)` logs of the posterior mean density, which is 0 past a given bound."""
        return self.posterior_.log_mean(self.posterior_.read(X))

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Give the weighted sum of `score_samples`. scikit-learn's `KernelDensity` sums too."""
        table = read_table(X)
        factors = self.posterior_.weighting.in_likelihood(sample_weight, table)[1]
        return float(weigh(self.score_samples(table), factors).sum())

    def predict_draws(self, X: Any) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the density."""
        logs = self.posterior_.log_draws(self.posterior_.read(X))
        return np.exp(logs, out=logs)

    def _f(self, X: Any) -> np.ndarray:
        return self.posterior_.log_ratios(self.posterior_.read(X))

    def log_likelihood(
        self, X: Any, y: None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Give the `(chain, draw, row)` log density of each row, times its weight."""
        posterior, table = self.posterior_, read_table(X)
        factors = posterior.weighting.in_likelihood(sample_weight, table)[1]
        return weigh(posterior.log_draws(self.posterior_.read(table)), factors)

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Give a `(row, 2)` band for the density, with probability `level` at each row."""
        check_number("level", level, 0, 1)
        return self.posterior_.interval(self.posterior_.read(X), level)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw `(n_samples, feature)` new rows from the posterior mean density.

        The array holds objects if any feature is not a number.
        """
        check_count("n_samples", n_samples, 1)
        check_table_size(int(n_samples), self.posterior_.domain.missing.size, "The sample")
        points = self.posterior_.sample(check_seed(random_state), int(n_samples))
        return self.posterior_.schema.from_matrix(points)


def _warn_of_missed_mass(count: float, expected_count: float, num_nodes: int) -> None:
    """The chains expect about `count` observations from the part of the box that they can see."""
    if (share := 1 - count / expected_count) > MISSED_MASS_LIMIT + 2 / count**0.5:
        warnings.warn(
            f"The {num_nodes:,} nodes missed {share:.0%} of the density's mass, so the fit is "
            "rough. Raise num_nodes, or drop features.",
            UserWarning,
            stacklevel=3,
        )
