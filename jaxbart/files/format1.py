"""Read a file of format 1, which had a layout for each estimator, as a family and terms."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxbart.files.codec import KINDS, make

Parts = dict[str, Any]  # The header and the arrays, by name.

# A checkpoint of format 1 does not name its model, but each model has a setting of its own.
OWNERS = {
    "group": "BARTMixed",
    "num_noise_trees": "BARTHeteroscedastic",
    "num_effect_trees": "BARTCausal",
    "family": "BARTCounts",
    "link": "BARTClassifier",
    "bounds": "BARTDensity",
    "leaves": "BARTRegressor",
}
# Newer settings, with the values that give the models of format 1.
ADDED: dict[str, Parts] = {"BARTCounts": {"max_scale": None}, "BARTMixed": {"family": "normal"}}
TREES, SCALE, GROUPS, EFFECT = "mean.trees", "scale.trees", "mean.groups", "mean.varying"
# The start of each path in a saved state, and what it is now. The first match counts.
PATHS = {
    "base/trees/": f"terms/{TREES}/",
    "trees/": f"terms/{TREES}/",
    "precision/": f"terms/{SCALE}/",
    "effects": f"terms/{GROUPS}/effects",
    "effect/": f"terms/{EFFECT}/trees/",
    "constant": f"terms/{EFFECT}/constant",
    "mean": f"terms/{GROUPS}/mean",
    "root": f"terms/{GROUPS}/root",
    "": f"terms/{TREES}/",
}


def upgrade(parts: Parts) -> tuple[Parts, Any]:
    """Give the settings, and the posterior or the checkpoint."""
    name = parts["estimator"]
    if name == "checkpoint":
        run = _run(parts, "run")
        return {}, make("Checkpoint", draws=_draws(parts, run.recipe["model"], "run"), run=run)

    is_normal = name in ("BARTRegressor", "BARTMixed", "BARTHeteroscedastic")
    weights = "precision" if is_normal else "repeats"  # Whatever their values were.
    added: Parts = ADDED.get(name, {}) | ({} if name == "BARTDensity" else {"pool_levels": False})
    settings = parts["settings"] | added
    if name not in ("BARTCounts", "BARTCausal"):
        settings["weight_type"] = weights
    features = tuple(map(KINDS["Feature"].from_dict, parts["schema"]["features"]))
    shared = {
        "estimator": name,
        "schema": make("Schema", features=features, is_named=parts["schema"]["is_named"]),
        "net": _whole("SplitNet", parts, "net"),
        "draws": _draws(parts, name, "state"),
        "weighting": make(
            "Weighting", kind="precision" if name == "BARTCausal" else weights, unit=1.0
        ),
    }
    if "state/seed" in parts:
        run = _run(parts, "state")
        num_columns = len(shared["net"].num_cuts) + (name == "BARTCausal")
        shared["state"] = replace(run, recipe=run.recipe | added, num_columns=num_columns)
    build = {"BARTClassifier": _classes, "BARTCounts": _counts, "BARTCausal": _causal}
    if name == "BARTDensity":
        return settings, _density(parts, shared)
    return settings, make("Posterior", **shared | build.get(name, _normal)(parts, shared))


def _whole(kind: str, parts: Parts, name: str) -> Any:
    own = {key[len(name) + 1 :]: x for key, x in parts.items() if key.startswith(f"{name}/")}
    return make(kind, **own)


def _mapping(parts: Parts, name: str, kind: str | None = None) -> Parts:
    paths = {key: f"{name}/{index}" for index, key in enumerate(parts.get(name, ()))}
    return {key: _whole(kind, parts, path) if kind else parts[path] for key, path in paths.items()}


def _padded(effects: np.ndarray) -> np.ndarray:
    spare = KINDS["GroupsTerm"].capacity(effects.shape[-1]) - effects.shape[-1]
    return np.pad(effects, [*[(0, 0)] * (effects.ndim - 1), (0, spare)])


def _draws(parts: Parts, model: str, run: str) -> dict[str, Parts]:
    names = {"precision": SCALE, "baseline": TREES}
    forests = {names[key]: x for key, x in _mapping(parts, "others", "ForestDraws").items()}
    main = {"BARTCausal": EFFECT, "BARTDensity": "trees"}.get(model, TREES)
    forests[main] = _whole("ForestDraws", parts, "forests")
    draws: Any = {name: {"forest": x} for name, x in forests.items() if len(x)}
    source = _mapping(parts, f"{run}/traces") | parts
    if "effects" in source:
        effects, mean = _padded(source["effects"][..., :-1]), source["effects"][..., -1]
        draws[GROUPS] = {"effects": effects, "mean": mean, "factor": source["factor"]}
    return draws


def _run(parts: Parts, name: str) -> Any:
    recipe, units = parts[f"{name}/recipe"], parts[f"{name}/units"]
    model = next(owner for setting, owner in OWNERS.items() if setting in recipe)
    traces = _mapping(parts, f"{name}/traces")
    traces = {key: x for key, x in traces.items() if key not in ("effects", "factor")}
    if model == "BARTCounts" and traces:  # The trace of f now includes the centre.
        traces["f"], units = traces["f"] + np.float32(units["f"][0]), units | {"f": [0.0, 1.0]}

    def path(old: str) -> str:
        start = next(start for start in PATHS if old.startswith(start))
        return old if model == "BARTDensity" else PATHS[start] + old.removeprefix(start)

    arrays = {}
    for key, array in _mapping(parts, f"{name}/snapshot/arrays").items():
        if key.endswith("noise_variance"):
            arrays["parameters/sigma"] = np.sqrt(array)
        elif key == "log_dispersion":
            arrays["parameters/dispersion"] = np.exp(array)
        else:
            arrays[path(key)] = _padded(array) if key == "effects" else array
    forests = _mapping(parts, f"{name}/snapshot/forests", "ForestDraws")
    sizes = {key: parts[f"{name}/snapshot/{key}"] for key in ("sweep", "num_chains")}
    return make(
        "Run",
        **{key: parts[f"{name}/{key}"] for key in ("seed", "num_groups", "num_warmup", "thin")},
        recipe=recipe | {"model": model} | ADDED.get(model, {}),
        units=units,
        traces=traces,
        records=_mapping(parts, f"{name}/records"),
        snapshot=make(
            "Snapshot", **sizes, arrays=arrays, forests={path(k): x for k, x in forests.items()}
        ),
    )


def _trees(name: str, parts: Parts, size: int = 0, **own: Any) -> Any:
    place = make("Place", name=name, predictor=name.partition(".")[0], size=size)
    settings = {"max_depth": parts["settings"].get("max_depth", 8)}
    return make("TreesTerm", place=place, settings=settings, **own)


def _model(
    family: str, predictors: Parts, terms: list[Any], settings: Any = (), **units: Any
) -> Parts:
    made = {name: make("Predictor", form="", **fields) for name, fields in predictors.items()}
    calibration = make("Calibration", predictors=made, **units)
    return {
        "family": make(family, **dict(settings)),
        "calibration": calibration,
        "terms": tuple(terms),
    }


def _normal(parts: Parts, shared: Parts) -> Parts:
    name, shift, spread = shared["estimator"], parts["offset"], parts["spread"]
    terms = [_trees(TREES, parts)]
    if name == "BARTHeteroscedastic":
        terms.append(_trees(SCALE, parts))
    if name == "BARTMixed":
        slopes = parts["terms/slopes"]
        own = {key: parts[f"terms/{key}"] for key in ("centres", "units")}
        design = make("Columns", features=slopes, levels=np.full(len(slopes), -1), **own)
        place = make("Place", name=GROUPS, predictor="mean", trace="group_sd")
        count = parts["effects"].shape[-1] - 1
        own = {"feature": parts["terms/group"], "num_levels": count, "slopes": design}
        terms.insert(0, make("GroupsTerm", place=place, **own))
    predictors = {
        "mean": {"shift": shift, "unit": spread},
        "scale": {"unit": -0.5, "level": "sigma"},
    }
    model = _model("Normal", predictors, terms, shift=shift, spread=spread, units={"sigma": spread})
    needs = ("offset",) * bool(parts.get("has_row_offset"))
    return model | {
        "shape": parts["sigma"].shape,
        "parameters": {"sigma": parts["sigma"]},
        "needs": needs,
    }


def _classes(parts: Parts, shared: Parts) -> Parts:
    offsets = parts["offsets"].astype(float)
    if len(offsets) > 2:
        model = _model(
            "Categorical", {"mean": {"centre": offsets}}, [_trees(TREES, parts, len(offsets))]
        )
    else:  # One offset meant the probit, and two the logit.
        centre, is_pair = offsets[-1] - offsets[:-1].sum(), len(offsets) == 2
        link = {"link": "logit" if is_pair else "probit"}
        terms = [_trees(TREES, parts, is_pair=is_pair)]
        model = _model("Bernoulli", {"mean": {"centre": float(centre)}}, terms, link)
    count = len(parts["forests/num_splits"]) // (parts["num_chains"] * len(offsets))
    shape = shared["state"].shape if "state" in shared else (parts["num_chains"], count)
    return model | {"shape": shape, "classes": _labels(parts)}


def _labels(parts: Parts) -> np.ndarray:
    classes = parts["classes"]
    return np.array(classes, object) if isinstance(classes, list) else classes


def _counts(parts: Parts, shared: Parts) -> Parts:
    is_pair, dispersion = len(parts["signs"]) == 2, parts["dispersion"]
    predictors = {"mean": {"centre": parts["offset"]}} | (
        {"shape": {"level": "dispersion"}} if is_pair else {}
    )
    family = "NegativeBinomial" if is_pair else "Poisson"
    return _model(family, predictors, [_trees(TREES, parts, is_pair=is_pair)]) | {
        "shape": dispersion.shape,
        "parameters": {"dispersion": dispersion} if is_pair else {},
        "needs": ("exposure",) * bool(parts["has_exposure"]),
    }


def _causal(parts: Parts, shared: Parts) -> Parts:
    """The propensity is one more feature of the net, and the coded treatment one after that."""
    net, cuts, count = shared["net"], parts["propensity_cuts"], len(shared["schema"].features)
    last = type(net.features[0]).ordered(cuts, np.zeros(0))
    terms = (_trees(TREES, parts), _trees(EFFECT, parts, by=count + 1))
    if parts["probit_offset"] is None:
        model = _normal(parts, shared)
    else:
        probit = {"link": "probit"}
        model = _model("Bernoulli", {"mean": {"centre": parts["probit_offset"]}}, [], probit)
        model["classes"] = _labels(parts)
    model |= {
        "terms": terms,
        "shape": parts["sigma"].shape,
        "net": type(net)((*net.features, last)),
    }
    if "propensity/offset" in parts:
        forests = _whole("ForestDraws", parts, "propensity/forests")
        centre = parts["propensity/offset"]
        inner = _model("Bernoulli", {"mean": {"centre": centre}}, [terms[0]], {"link": "probit"})
        inner |= {"draws": {TREES: {"forest": forests}}, "state": None, "classes": np.arange(2)}
        model["propensity"] = make("Posterior", **shared | inner, shape=(1, len(forests)))
    return model


def _density(parts: Parts, shared: Parts) -> Any:
    own = {key: parts[key] for key in ("log_integrals", "integral_error")}
    proposal = None if "proposal" in parts else _whole("Proposal", parts, "proposal")
    own |= {"domain": _whole("Domain", parts, "domain"), "proposal": proposal}
    shape = shared["state"].shape if "state" in shared else own["log_integrals"].shape
    return make("DensityPosterior", **shared, **own, shape=shape)
