"""One of two processes that fit a table between them: `python on_hosts.py FOLDER PORT INDEX`."""

import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
from sklearn.base import clone

from jaxbart import BARTCausal, BARTClassifier, BARTCounts, BARTRegressor
from jaxbart.chains import driver

SETTINGS = {"num_trees": 16, "max_depth": 3, "num_chains": 2, "num_warmup": 0, "num_draws": 55}
SETTINGS |= {"thin": 1, "progress": False, "random_state": 0, "device": "cpu"}
SETTINGS |= {"k": 2, "sparse": False}
CUT = 301


def make_table():
    """The rows are sorted, so that neither host sees the range, the levels or the classes."""
    rng = np.random.default_rng(0)
    size, noise = np.sort(rng.lognormal(size=1009)) - 1, rng.normal(size=1009)
    X = pd.DataFrame(
        {
            "size": size,
            "tied": rng.poisson(1e4, 1009).clip(9900) * (size < 9),
            "gaps": np.where(size > 0, np.nan, noise**2),
            "late": np.where(size < 0, None, rng.choice(["x", "y"], 1009)),
            "town": np.where(size < 0, rng.choice(["a", "b"], 1009), rng.choice(["b", "c"], 1009)),
            "shop": [f"s{row // 90}" for row in range(1009)],  # It gets effects by level.
        }
    )
    y = 1e6 + size.clip(max=3) + 3 * (X["town"] == "b").to_numpy() + rng.normal(size=1009)
    return X, y, np.where(np.arange(1009) < CUT, 1.0, 2.0)


def priors(X, y, **settings):
    """Give the fields that the data set, for the other models that span hosts."""

    class SampledError(Exception):
        pass

    def stop(sampler, key, data, *_):
        raise SampledError(data.model)

    found, classes = [], np.digitize(X["size"], [0.5, 2])
    with mock.patch("jaxbart.runs.jobs.Chains", stop):
        for kind, outcome in [(BARTClassifier, classes), (BARTCounts, (y - 1e6).round() ** 2)]:
            try:
                kind(**SETTINGS, **settings).fit(X, outcome)
            except SampledError as error:
                model = error.args[0]
                found.append((model.blocks["mean.trees"].prior, model.centres))
    return jax.device_get(found)


def refusal(model, *data):
    try:
        model.fit(*data)
    except (ValueError, RuntimeError) as error:
        return str(error)


if __name__ == "__main__":
    folder, port, index = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address := f"127.0.0.1:{port}",
        2,
        index,
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=10,
        shutdown_timeout_seconds=5,
    )
    X, y, weights = (part[CUT:] if index else part[:CUT] for part in make_table())
    shards, path = {"rows": 2}, folder / f"checkpoint-{index}"
    model = BARTRegressor(**SETTINGS, shards=shards, checkpoint=path)

    if not (folder / "checkpoint-0").exists():
        if index:  # It dies as it takes up the second stage, in which the other waits for it.
            driver.refit = lambda *_: os._exit(9)
        model.fit(X, y, weights)

    results = {
        "resumed": model.fit(X, y, weights).set_params(checkpoint=None),
        "whole": BARTRegressor(**SETTINGS, shards=shards).fit(X, y, weights),
        "priors": priors(X, y, shards=shards),
        "refusals": [
            refusal(clone(model), X, y + [0, np.nan][index]),
            refusal(clone(model), X.iloc[:, index:], y),
            refusal(BARTRegressor(k=2 + index, shards=shards), X, y),
            refusal(BARTCausal(shards=shards), X, y, y > 1e6),
        ],
    }
    (folder / f"results-{index}").write_bytes(pickle.dumps(results))
