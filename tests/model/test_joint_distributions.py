"""Drawing fresh data between steps must keep the prior (Geweke 2004).

A family and a term meet only through a form of likelihood. So each family is tested with the
simplest term, and each term with a family of each form. Every statistic has a mean in closed form.
"""

from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from jaxbart import BARTModel, init
from jaxbart.estimators.sampling import build_model
from jaxbart.families.base import as_family
from jaxbart.model import loop
from jaxbart.terms import Groups, Linear, Trees
from jaxbart.terms.groups_block import GroupsBlock
from jaxbart.terms.linear import LinearBlock
from jaxbart.terms.trees_block import VaryingBlock
from tests.families.cases import CASES, outcomes
from tests.monte_carlo import assert_mean, run_chains

GROUP = np.array([2, 0, 0, 1, 3, 0, 1, 0, 1, 0, 3])  # One row cannot tell two effects apart.
X = pd.DataFrame(
    {"x": np.linspace(-1, 2, 11), "group": GROUP, "size": GROUP**2 % 5, "pair": GROUP // 2}
)
X["other"] = np.arange(11) % 3
WEIGHTS, SD, LOG_SD = np.linspace(0.3, 2, 11), 0.5, 0.4
TREES = {"num_trees": 16, "max_depth": 2, "k": 2, "sparse": False}


def make_model(name, terms, **by_row):
    """Give the sampler's model, with priors tight enough for short chains to cross them."""
    y, more = outcomes(name, np.linspace(-1.5, 2.5, 11), seed=1)
    y = (
        np.arange(11) % 4
        if name == "ordinal"
        else np.arange(11) % 3
        if name == "categorical"
        else y
    )
    with mock.patch("jaxbart.estimators.composed.sample_posterior", side_effect=KeyError) as sample:
        estimator = BARTModel(CASES[name].family, terms, **TREES)
        with pytest.raises(KeyError):
            estimator.fit(X, y, **more, **by_row)
    design, data = sample.call_args.args[1:3]
    model = build_model(design, data.study, lambda bins: bins)[0]

    def tighten(block):
        if isinstance(block, LinearBlock | GroupsBlock):
            return replace(
                block, **{"sd" if isinstance(block, LinearBlock) else "scale": np.float32(SD)}
            )
        block = replace(block, prior=replace(block.prior, scale=np.float32(SD)))
        return (
            replace(block, constant_sd=np.float32(SD)) if isinstance(block, VaryingBlock) else block
        )

    priors = dict(model.data.priors)
    parameters = {k: np.float32(x) for k, x in CASES[name].parameters.items()}
    priors["logs"] = {
        k: (np.log(parameters[k]), 0 * parameters[k] + LOG_SD) for k in priors["logs"]
    }
    if "scale" in priors:
        priors |= {"shape": np.float32(4), "scale": 0 * priors["scale"] + 1}
    return replace(
        model,
        data=replace(model.data, priors=priors),
        blocks={key: tighten(block) for key, block in model.blocks.items()},
        trades=tuple(replace(trade, block=tighten(trade.block)) for trade in model.trades),
        start=parameters,
    )


def of_forest(trees, prior):
    mean, variance = 0, SD**2
    if prior.leaf_kind == "log-gamma":
        precision = prior.num_trees / variance
        mean = prior.num_trees * (special.digamma(precision + 1) - np.log(precision + 0.5))
        variance = prior.num_trees * special.polygamma(1, precision + 1)
    centred, has_split = trees.fit[..., :11] - mean, trees.forest.cut[..., 1, :] > 0
    return [centred.mean(), (centred**2).mean() - variance, has_split.mean() - 0.95]


def of_groups(state, block):
    factor, count = block.record(state)["factor"], np.sum(np.asarray(block.is_level))
    sds, covariance = jnp.linalg.norm(factor, axis=-1), factor @ factor.mT
    deviations = (state.effects - state.mean[..., None])[..., :count]
    scores, squares = deviations / sds[..., None], (state.root.mT @ deviations) ** 2
    found = [(sds < SD * stats.t.ppf((1 + share) / 2, 2)) - share for share in (0.25, 0.75)]
    if sds.shape[-1] > 1:
        correlation = covariance[..., 0, 1] / sds.prod(axis=-1)
        found += [correlation, correlation**2 - 1 / 3]
    return [
        *found,
        state.mean,
        state.mean**2 - SD**2,
        scores,
        scores**2 - 1,
        squares.mean(axis=-2) - 1,
    ]


def of_term(state, block):
    """Give statistics of a term, less their prior means."""
    if isinstance(block, LinearBlock):
        return [state["coefficients"], (state["coefficients"] ** 2 - SD**2) * block.is_free]
    if isinstance(block, GroupsBlock):
        return of_groups(state, block)
    if isinstance(block, VaryingBlock):
        return [*of_forest(state.trees, block.prior), state.constant, state.constant**2 - SD**2]
    return of_forest(state, block.prior)


def of_parameter(name, value, priors):
    if name in priors["logs"]:
        scores = (jnp.log(value) - priors["logs"][name][0]) / LOG_SD
        return [scores, scores**2 - 1]
    if name == "sigma":
        return [jnp.log(value**2) + special.digamma(4), value**-2 - 4]
    return [jnp.linalg.inv(value) - 2 * np.eye(2)]  # A Wishart with 4 degrees of freedom.


def assert_prior_is_kept(name, model, num_draws=1500):
    def with_data(key, state):
        at = {
            k: jnp.broadcast_to(x, (*jnp.shape(x)[:-1], 256))[..., :11]
            if k in model.centres or k in model.data.inputs
            else x
            for k, x in model.at(state).items()
        }
        y = CASES[name].draw(key, at).astype(jnp.float32)
        y = 1.0 * (y == np.arange(3)[:, None]) if name == "categorical" else y
        return replace(model, data=replace(model.data, y=model.data.y.at[..., :11].set(y)))

    def statistics(state, fresh):
        found = [x for k, block in model.blocks.items() for x in of_term(state.terms[k], block)]
        found += [
            x for pair in state.parameters.items() for x in of_parameter(*pair, model.data.priors)
        ]
        # The slope of the log-likelihood has mean 0 whatever the state is, and ties it to the data.
        at, first = fresh.at(state), model.forms[0][0]
        slope = jax.grad(lambda x: model.family.log_prob(fresh.data.y, at | {first: x})[:11].sum())(
            at[first]
        )
        found += [jnp.sum(slope * jnp.tanh(at[first] - model.centres[first]) * at.get("sigma", 1))]
        return jnp.concatenate([jnp.ravel(x) for x in found], dtype=jnp.float32)

    def advance(key, carry):
        data_key, step_key = jax.random.split(key)
        fresh = with_data(data_key, carry[0])
        state = loop.step(step_key, carry[0], fresh)
        return state, statistics(state, fresh)

    model = jax.device_put(model)
    state = jax.jit(loop.init, static_argnums=2)(jax.random.key(0), model, init)
    start = state, np.zeros(jax.eval_shape(statistics, state, model).shape, np.float32)
    chains = run_chains(advance, start, lambda carry: carry[1], 40, 300, num_draws)
    assert_mean(chains.mean(axis=1), 0)


@pytest.mark.parametrize("name", CASES)
def test_a_family(name):
    family = as_family(CASES[name].family)
    weights = {"sample_weight": WEIGHTS} if "precision" in family.inputs else {}
    terms = dict.fromkeys(family.predictors, Linear(["x"]))
    assert_prior_is_kept(name, make_model(name, terms, **weights))


SLOPED = Groups("group", ["x"])
TERMS = {
    "forests of a mean and a scale": ("normal", {"mean": Trees(), "scale": Trees()}),
    "a pair of forests, with a dispersion": ("negative_binomial", Trees()),
    "a forest under a general form": ("beta", Trees()),
    "a forest times a column": ("probit", Trees(by="x")),
    "a forest times a column, under a logit": ("logit", Trees(by="x")),
    "slopes by group": ("normal", SLOPED),
    "slopes by group, under a logit": ("logit", SLOPED),
    "crossed and nested groups": ("normal", [Groups("group"), Groups("other"), Groups("pair")]),
    "groups that trade with a line and a forest": ("normal", [SLOPED, Linear(["size"]), Trees()]),
    "groups that trade with a pair of forests": ("logit", [Groups("group"), Trees()]),
    "groups for each class": ("categorical", [Groups("other"), Linear(["x"])]),
}


@pytest.mark.parametrize("case", TERMS)
def test_a_term(case):
    model = make_model(*TERMS[case])
    assert bool(model.trades) == ("trade" in case or "nested" in case)
    assert_prior_is_kept(TERMS[case][0], model, 3000 if "group" in case else 1000)
