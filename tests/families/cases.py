"""One case for each family: how to draw its outcomes, written apart from the package's code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import random
from jax.nn import sigmoid
from jax.scipy.special import ndtr

from jaxbart import families


class Case(NamedTuple):
    """`draw(key, at)` takes the predictors and the parameters as the sampler holds them."""

    family: Any
    draw: Callable[..., Any]
    parameters: dict[str, Any]


def noise(at, power=0.5):
    return at["sigma"] * jnp.exp(-power * at["scale"]) / at.get("precision", 1) ** 0.5


def normal(key, at):
    return dist.Normal(at["mean"], noise(at)).sample(key)


def quantile(key, at):
    up, down = random.exponential(key, (2, *at["mean"].shape))
    return at["mean"] + noise(at, 1) * (up / 0.8 - down / 0.2)


def poisson(key, at):
    return random.poisson(key, jnp.exp(at["mean"]))


def negative_binomial(key, at):
    shape, keys = at["dispersion"] * jnp.exp(at["shape"]), random.split(key)
    return random.poisson(keys[0], dist.Gamma(shape, shape / jnp.exp(at["mean"])).sample(keys[1]))


def gamma(key, at):
    shape = at["alpha"] * jnp.exp(at["shape"])
    return jnp.maximum(dist.Gamma(shape, shape * jnp.exp(at["mean"])).sample(key), 1e-30)


def beta(key, at):
    shapes = at["phi"] * jnp.exp(at["precision"]) * sigmoid(jnp.stack([at["mean"], -at["mean"]]))
    return jnp.subtract(*random.loggamma(key, shapes))


def ordinal(key, at):
    latent = dist.Normal(at["mean"], jnp.exp(at.get("scale", 0))).sample(key)
    cuts = jnp.cumsum(at["gaps"].ravel())
    return (latent > 0) + (latent > cuts[:, None]).sum(axis=0)


def multivariate(key, at):
    lower = jnp.linalg.cholesky(jnp.reshape(at["covariance"], (2, 2)))
    return at["mean"] + lower @ random.normal(key, at["mean"].shape) / at.get("precision", 1) ** 0.5


def with_zeros(inner):
    """The sampler holds minus infinity for a zero."""

    def draw(key, at):
        own, other = random.split(key)
        y, odds = inner(other, at), at["zero_odds"] * jnp.exp(at["zero"])
        is_zero = (y == 0) | (random.uniform(own, y.shape) < odds / (1 + odds))
        return jnp.where(is_zero, -jnp.inf, y)

    return draw


def positive_poisson(key, at):
    """After the first event, which comes within the period, the others are Poisson."""
    rate, (first, rest) = jnp.exp(at["mean"]), random.split(key)
    waited = -jnp.log1p(random.uniform(first, rate.shape) * jnp.expm1(-rate))
    return 1 + random.poisson(rest, jnp.maximum(rate - waited, 0))


def gumbel(centre, spread):
    return dist.Gumbel(centre, jnp.exp(spread))


SIGMA, ZERO = {"sigma": 0.4}, {"zero_odds": 0.5}
CASES = {
    "normal": Case("normal", normal, SIGMA),
    "lognormal": Case("lognormal", lambda key, at: jnp.exp(normal(key, at)), SIGMA),
    "student_t": Case(
        "student_t",
        lambda key, at: dist.StudentT(at["df"], at["mean"], noise(at)).sample(key),
        SIGMA | {"df": 4.0},
    ),
    "quantile": Case(families.Quantile(0.8, power=1), quantile, {"sigma": 0.1}),
    "logit": Case("bernoulli", lambda key, at: random.bernoulli(key, sigmoid(at["mean"])), {}),
    "probit": Case(
        families.Bernoulli("probit"), lambda key, at: random.bernoulli(key, ndtr(at["mean"])), {}
    ),
    "binomial": Case(
        "binomial", lambda key, at: random.binomial(key, at["trials"], sigmoid(at["mean"])), {}
    ),
    "categorical": Case("categorical", lambda key, at: random.categorical(key, at["mean"], 0), {}),
    "ordinal": Case(families.Ordinal(has_scale=True), ordinal, {"gaps": jnp.array([0.6, 0.8])}),
    "poisson": Case("poisson", poisson, {}),
    "negative_binomial": Case("negative_binomial", negative_binomial, {"dispersion": 3.0}),
    "gamma": Case("gamma", gamma, {"alpha": 4.0}),
    "beta": Case("beta", beta, {"phi": 12.0}),
    "hurdle_gamma": Case(families.Hurdle("gamma"), with_zeros(gamma), {"alpha": 4.0} | ZERO),
    "hurdle_lognormal": Case(
        families.Hurdle("lognormal"),
        with_zeros(lambda key, at: jnp.exp(normal(key, at))),
        SIGMA | ZERO,
    ),
    "hurdle_poisson": Case(families.Hurdle("poisson"), with_zeros(positive_poisson), ZERO),
    "zero_inflated": Case(families.ZeroInflated("poisson"), with_zeros(poisson), ZERO),
    "multivariate_normal": Case(
        "multivariate_normal", multivariate, {"covariance": jnp.array([[0.2, 0.1], [0.1, 0.3]])}
    ),
    "custom": Case(
        families.Custom(gumbel), lambda key, at: gumbel(at["centre"], at["spread"]).sample(key), {}
    ),
}


def outcomes(name, value, seed=0):
    """Give a user's y, and any other arguments of `fit`, where the first predictor is `value`."""
    case, value, zeros = CASES[name], jnp.asarray(value), jnp.zeros(len(value))
    at = dict.fromkeys(["scale", "shape", "zero"], zeros) | {"spread": zeros - 1, "trials": 7}
    at |= {"precision": zeros} if name == "beta" else {}
    mean = {
        "categorical": jnp.stack([zeros, value, -value]),
        "multivariate_normal": jnp.stack([value, -value]),
        "gamma": -value,
        "hurdle_gamma": -value,
    }.get(name, value)
    y = case.draw(random.key(seed), at | case.parameters | {"mean": mean, "centre": value})
    y = sigmoid(y) if name == "beta" else jnp.where(y > -jnp.inf, y, 0)
    return y.T.tolist(), {"trials": 7} if name == "binomial" else {}
