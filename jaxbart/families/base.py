"""What a family is: the distribution of y given its predictors and parameters."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxbart.families.calibration import Calibration, Study
from jaxbart.families.mixtures import search_quantiles
from jaxbart.files.codec import stored
from jaxbart.model.forms import Form
from jaxbart.model.gibbs import Residuals
from jaxbart.model.loop import beside_rows
from jaxbart.model.observed import Observed
from jaxbart.tables.inputs import check_outcome, check_vector
from jaxbart.tables.table import Table

# The predictors, the parameters, and each row's "precision" or "trials", in the sampler's units.
# They broadcast to `(row,)` in a chain and to `(draw, row)` in a posterior. Anything with an entry
# for each class has one more axis in front.
At = dict[str, Any]

BY_NAME: dict[str, type["Family"]] = {}


def exp(values: Any) -> Any:
    """Stay in JAX or in NumPy, which keeps float64."""
    return jnp.exp(values) if isinstance(values, jax.Array) else np.exp(values)


@dataclass(frozen=True)
class Family:
    """A family needs `calibrate`, `log_prob`, `mean` and `distribution`. The rest have defaults.

    Its fields are the user's settings. `class Mine(Family, name="mine")` lets a string choose it.

    Attributes
    ----------
    predictors : tuple of str
    mean_reads : tuple of str
        The predictors that `mean` depends on.
    inputs : tuple of str
        What each row has besides y: a "precision" from its weight, "trials" or an "exposure".
    is_linear : bool
        Whether the mean is the first predictor. An offset is then taken from y in float64.
    has_classes, is_discrete, is_positive : bool
        Whether y holds labels, holds whole numbers, or is never negative.
    predicts_labels : bool
        Whether y has no mean, so that `mean` gives the chance of each class.
    """

    predictors: ClassVar[tuple[str, ...]] = ("mean",)
    mean_reads: ClassVar[tuple[str, ...]] = ("mean",)
    inputs: ClassVar[tuple[str, ...]] = ()
    is_linear: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False
    predicts_labels: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    is_positive: ClassVar[bool] = False
    scale_name: ClassVar[str] = "log mean"  # What explanations call the first predictor.

    def __init_subclass__(cls, name: str | None = None) -> None:
        stored(cls)
        if name:
            BY_NAME[name] = cls

    # Before sampling, on the host.

    def check_settings(self) -> None:
        """Refuse wrong settings."""

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Give y as float64, and refuse the rows that are outside the support."""
        return check_outcome(y, table)

    def read_offset(self, offset: Any, table: Table) -> np.ndarray:
        """Give a known part of the first predictor."""
        return check_vector("offset", offset, table)

    def calibrate(self, study: Study) -> Calibration:
        """Choose the units and the priors."""
        raise NotImplementedError

    def to_sampler(self, y: np.ndarray, num_classes: int) -> np.ndarray:
        """Give the `y` that `log_prob` takes, from one in the sampler's units."""
        return y

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        """Give what `log_prob` leaves out of each row's log density."""
        return 0.0

    def has_density(self, y: np.ndarray) -> Any:
        """Say which rows have a density, which depends on the units, and not a probability."""
        return not self.is_discrete

    def start(self, calibration: Calibration) -> dict[str, Any]:
        """Give the first values of the parameters."""
        return {name: np.exp(mean) for name, (mean, _) in calibration.log_priors.items()}

    def sample_prior(
        self, rng: np.random.Generator, calibration: Calibration, shape: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        """Draw `(*shape, ...)` parameters from their prior."""
        priors = calibration.log_priors.items()
        return {name: rng.lognormal(*logs, (*shape, *np.shape(logs[0]))) for name, logs in priors}

    @property
    def static(self) -> "Family":
        """The family without the settings that only `calibrate` reads, so fits share programs."""
        return self

    # In a chain, in JAX.

    def log_prob(self, y: Array, at: At) -> Array:
        """Give each row's log density, less `log_constant`. It must have two derivatives."""
        raise NotImplementedError

    def mean(self, at: At) -> Any:
        """Give the mean of y. `at` holds JAX arrays or NumPy's."""
        raise NotImplementedError

    def f(self, at: At) -> Array:
        """Give what is traced as f, from the predictors and the parameters."""
        return at[self.predictors[0]]

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        """Draw any latent variables, and give the likelihood of a predictor given them.

        It is not asked about a predictor whose form is general.
        """
        raise NotImplementedError

    def update(self, key: Array, parameters: At, data: Observed, at: At) -> At:
        """Move the log of each parameter in turn, by a Metropolis step of random size."""
        priors = data.priors["logs"]
        if not priors:
            return parameters
        values, unravel = ravel_pytree({name: parameters[name] for name in priors})
        means, sds = (ravel_pytree({k: x[i] for k, x in priors.items()})[0] for i in (0, 1))
        size_key, move_key, accept_key = jax.random.split(key, 3)
        powers = jax.random.uniform(size_key, values.shape, jnp.float32) / -2
        moves = 3 * data.total(1) ** powers * jax.random.normal(move_key, values.shape, jnp.float32)
        limits = -jax.random.exponential(accept_key, values.shape, jnp.float32)

        def terms(values: Array) -> Array:
            return self.log_prob(data.y, at | beside_rows(unravel(values)))

        def move(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            new = carry[0].at[i].multiply(jnp.exp(moves[i]))
            cost = moves[i] * (jnp.log(carry[0][i]) + moves[i] / 2 - means[i]) / sds[i] ** 2
            new_terms = terms(new)
            is_accepted = data.total(new_terms - carry[1]) - cost > limits[i]
            return jax.tree.map(lambda x, y: jnp.where(is_accepted, x, y), (new, new_terms), carry)

        return parameters | unravel(lax.fori_loop(0, len(values), move, (values, terms(values)))[0])

    def traces(self, data: Observed, at: At) -> dict[str, Array]:
        """Give numbers to trace besides the parameters."""
        return {}

    def residuals(self, data: Observed, at: At) -> Residuals:
        """Give how far each row is missed; by default, the slope of its log density."""
        name = self.predictors[0]
        value = jnp.broadcast_to(at[name], data.y.shape)
        slope = jax.grad(lambda x: self.log_prob(data.y, at | {name: x}).sum())(value)
        variance = data.total(slope**2) / data.total(1)
        return Residuals(data.weights * slope, data.weights * variance, data.weights)

    # In a posterior, on the host.

    def finish(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Undo any rounding of the drawn parameters, which are in the user's units."""
        return parameters

    def distribution(self, at: At) -> Any:
        """Give the frozen SciPy distribution of y."""
        raise NotImplementedError

    def log_density(self, y: np.ndarray, at: At) -> Any:
        """Give the `(draw, row)` log density of y."""
        found = self.distribution(at)
        return found.logpmf(y) if self.is_discrete else found.logpdf(y)

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        """Give the chance of a value up to `y`, which may have further leading axes."""
        return self.distribution(at).cdf(y)

    def variance(self, at: At) -> Any:
        """Give the variance of y."""
        return self.distribution(at).var()

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        """Draw one y for each draw and row."""
        return self.distribution(at).rvs(random_state=rng)

    def quantiles(self, shares: np.ndarray, at: At) -> Any:
        """Give the `(share, row)` quantiles of the mixture over the draws."""
        return search_quantiles(self, shares, at)


def as_family(family: Any) -> Family:
    """Give a checked family from a name or an object."""
    name = family.replace("-", "_") if isinstance(family, str) else None
    if not (name in BY_NAME or isinstance(family, Family)):
        raise ValueError(
            f"family must be one of {', '.join(map(repr, BY_NAME))}, or an object from "
            f"jaxbart.families, such as families.Quantile(0.9); got {family!r:.80}."
        )
    found = BY_NAME[name]() if name else family
    found.check_settings()
    return found
