"""The last stage of a fit: put the model into JAX's form, and draw from it or from its prior."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbart.chains.pooling import distinct_rows
from jaxbart.estimators.design import Design
from jaxbart.estimators.growth import carrier
from jaxbart.estimators.training import Training
from jaxbart.families.calibration import Study, by_entry
from jaxbart.families.classes import Classes
from jaxbart.forest.bins import Bins
from jaxbart.limits import check_memory, check_stored_trees, check_table_size, check_traces
from jaxbart.model.forms import GAUSSIAN
from jaxbart.model.loop import GIBBS, Model
from jaxbart.model.observed import Observed
from jaxbart.posterior.functions import encode
from jaxbart.posterior.posterior import Posterior
from jaxbart.runs.jobs import Job
from jaxbart.terms.groups import GroupsTerm
from jaxbart.terms.trades import find_trades
from jaxbart.terms.trees import TreesTerm


def check_storage(design: Design, num_kept: int, keeps_forests: bool) -> None:
    """Refuse a model whose draws are too many to keep, or whose priors are wrong."""
    size, trees, numbers = design.calibration.first.size, 0, 0
    for term in design.terms:
        numbers += int(np.prod(term.place.shape)) * sum(map(np.prod, term.shapes.values()))
        if isinstance(term, TreesTerm):
            trees += term.prior(design.net).num_trees * int(np.prod(term.forest_shape))
    check_stored_trees(num_kept * trees * keeps_forests, size)
    check_traces(num_kept, size)
    check_memory(8 * num_kept * numbers, "The groups' effects", "Lower num_draws, and raise thin.")


def sample_posterior(
    job: Job, design: Design, data: Training, previous: Posterior | None = None, **fields: Any
) -> Posterior:
    """Run the chains, or with `prior_only` make independent draws from the prior.

    The chains may start from those of a `previous` fit on fewer rows.
    """
    (family, calibration, terms, net, _), study = design, data.study
    fields = {
        "schema": study.schema,
        "estimator": job.recipe["model"],
        **{name: getattr(data, name) for name in ("weighting", "needs", "classes", "entries")},
        **{"family": family, "calibration": calibration, "terms": terms, "net": net},
    } | fields
    if job.settings["prior_only"]:
        shape, run, draws = job.shape, None, {x.place.name: x.sample_prior(job, net) for x in terms}
        drawn = family.sample_prior(job.generator, calibration, shape)
        parameters = {name: x * calibration.units.get(name, 1) for name, x in drawn.items()}
    else:
        reader = Posterior(**fields, shape=(), draws={})
        count = study.hosts.sum(study.weights.sum())
        carry = carrier(previous, reader, job.schedule.num_warmup, count) if previous else None
        reader = reader.part(design.focus) if design.focus else reader
        model, constant = build_model(design, study, job.placement.widen)
        done = job.sample(
            GIBBS,
            model,
            net,
            np.flatnonzero(model.data.bins.is_data),
            lambda X: encode(reader, reader.read(X)),
            _trace_units(design, constant),
            count,
            carry,
        )
        shape, run, draws = done.run.shape, done.run, done.draws
        parameters = {name: run.trace(name) for name in model.start}
    parameters = family.finish(parameters)
    return Posterior(**fields, shape=shape, draws=draws, parameters=parameters, state=run)


def build_model(design: Design, study: Study, widen: Callable[[Bins], Bins]) -> tuple[Model, float]:
    """Give the model, and what its log-likelihood leaves out. `widen` pads bins for the devices."""
    (family, calibration, terms, net, focus), hosts = design, study.hosts
    first, X, weights, offset = calibration.first, study.X, study.weights, study.offset
    y, inputs = study.y - (offset if family.is_linear else 0), calibration.inputs(study.inputs)
    y = y if family.has_classes else calibration.to_sampler(y)
    bins = net.bin(X[:, : len(net.features)])
    jacobian = family.has_density(y) * np.log(calibration.spread).sum()
    constant = hosts.sum(np.sum(weights * (family.log_constant(y, inputs) - jacobian)))
    trades = find_trades(terms, study.schema, X, net, hosts)
    if isinstance(family, Classes) and not focus:  # A focus is averaged over the user's rows.
        columns = [*X.T[sorted({j for term in terms for j in term.reads})], *np.atleast_2d(offset)]
        examples, kinds = distinct_rows(bins, *(x for x in columns if x.any()))
        repeats = first.form == GAUSSIAN  # Each observation then has a latent variable.
        with hosts.together():
            check_table_size(int(weights.sum()) if repeats else 1, len(bins.codes))
        kinds, y, weights = family.pool(y, weights, kinds, study.num_classes, repeats)
        rows = examples[kinds]
        bins, X, offset = bins.take(rows), X[rows] if columns[:-1] else X, offset[..., rows]
    else:
        y = family.to_sampler(y, study.num_classes)
    bins = widen(bins)

    def padded(values: np.ndarray) -> np.ndarray:
        spare = [(0, 0)] * (values.ndim - 1) + [(0, bins.width - bins.num_rows)]
        return np.pad(values.astype(np.float32), spare, "edge")

    def by_row(values: np.ndarray, pad: Callable[[np.ndarray], np.ndarray]) -> Any:
        """Equal values become a scalar, which makes a sweep quicker."""
        return pad(values) if hosts.spread(values) else np.float32(values[0])

    def floats(tree: Any) -> Any:
        return jax.tree.map(
            lambda x: np.asarray(x, bool if isinstance(x, bool) else np.float32), tree
        )

    centres = {name: by_entry(x.centre) for name, x in calibration.predictors.items()}
    known, name = {}, family.predictors[0]
    if not family.is_linear and hosts.max(offset.any()):
        known[name] = padded(centres[name] + offset / first.unit)
    observed = Observed(
        bins.with_padding(),
        padded(y),
        by_row(weights, bins.pad_on_host),
        {name: by_row(values, padded) for name, values in inputs.items()},
        floats(calibration.priors | {"logs": calibration.log_priors}),
        np.float32(0),
        np.bool(calibration.is_easy and not trades),  # The groups may hold what the trees should.
    )
    blocks = {term.place.name: term.block(X, bins, net) for term in terms}
    forms = tuple((name, x.form) for name, x in calibration.predictors.items())
    static = family.static, forms, tuple(term.place for term in terms), focus
    parts = floats(centres), known, floats(family.start(calibration)), blocks, trades
    return Model(observed, *parts, *static), constant


def _trace_units(design: Design, constant: float) -> dict[str, tuple[Any, Any]]:
    """Give the shift and the scale of each trace that needs them."""
    calibration, first = design.calibration, design.calibration.first
    units: dict[str, Any] = {name: (0, unit) for name, unit in calibration.units.items()}
    units |= {"log_likelihood": (constant, 1)}
    if not design.family.has_classes:
        units["f"] = first.shift, first.unit
    for term in design.terms:
        unit = np.abs(calibration.unit_at(term.place))
        if isinstance(term, GroupsTerm):
            units[str(term.place.trace)] = 0, term.slopes.factors(unit)
        elif term.place.name == design.focus:
            units |= dict.fromkeys(["f", "mean_f"], (0, unit))
    return units
