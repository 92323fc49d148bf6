"""Named devices, shards of chains and rows on four CPU devices, and the programs of a GPU."""

import pickle
import re

import jax
import numpy as np
import pytest
from sklearn.base import clone

import jaxbart
from jaxbart.chains import chunks, driver
from jaxbart.chains.placement import Placement, specs_of
from jaxbart.forest.bins import ROWS
from jaxbart.forest.recorded import RecordedForests
from tests.monte_carlo import assert_mean

SMALL = {"num_trees": 16, "max_depth": 3, "num_chains": 3, "num_warmup": 0, "num_draws": 12}
SMALL |= {"thin": 1, "progress": False, "random_state": 0, "device": "cpu"}
SMALL |= {"k": 2, "sparse": False}
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.random((641, 2)), RNG.integers(7, size=641)])
Y, Z = np.sin(5 * X[:, 0]) + X[:, 2] / 4 + RNG.normal(0, 0.5, len(X)), RNG.random(len(X)) < 0.4
COUNTS = RNG.poisson(np.exp(Y))
MODELS = {
    "regression": (jaxbart.BARTRegressor(**SMALL), (Y,), {}),
    "mixed": (jaxbart.BARTMixed(group=2, slopes=[0], **SMALL), (Y, 1 + Z), {}),
    "noisy": (jaxbart.BARTHeteroscedastic(num_noise_trees=16, **SMALL), (Y,), {}),
    "poisson": (jaxbart.BARTCounts(family="poisson", **SMALL), (COUNTS,), {}),
    "causal": (jaxbart.BARTCausal(num_effect_trees=16, **SMALL), (Y, Z), {"propensity": 0.4}),
    "probit": (jaxbart.BARTClassifier(**SMALL), (Y > 1,), {}),
    "logit": (jaxbart.BARTClassifier(**SMALL), (COUNTS.clip(max=2),), {}),
    "negbin": (jaxbart.BARTCounts(**SMALL), (COUNTS,), {}),
    "binary": (jaxbart.BARTCausal(**SMALL), (Y > 1, Z), {"propensity": 0.4}),
    "density": (jaxbart.BARTDensity(num_nodes=900, **SMALL), (), {}),
}


def fit(name, **settings):
    model, data, by_row = MODELS[name]
    return clone(model).set_params(**settings).fit(X, *data, **by_row)


def test_a_named_device_samples_and_predicts(tmp_path, monkeypatch):
    device, seen, fetch = jax.devices("cpu")[2], set(), Placement.fetch

    def note(placement, arrays):
        seen.update(leaf.device for leaf in jax.tree.leaves(arrays))
        return fetch(placement, arrays)

    monkeypatch.setattr(Placement, "fetch", note)
    model = pickle.loads(pickle.dumps(fit("regression", device=device)))
    mean = model.predict(X)
    model.save(tmp_path / "model")

    assert clone(model).device == "cpu:2"
    assert seen == {device} == model.to_jax()(model.encode(X)).devices()
    assert model.set_params(device="cpu:1").to_jax()(X).device.id == 1
    assert jaxbart.load(tmp_path / "model").device is None
    np.testing.assert_array_equal(mean, fit("regression").predict(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "abacus"}, "device must be .* got 'abacus'"),
        ({"device": "cpu:9"}, "got 'cpu:9'"),
        ({"device": 1}, "got 1"),
        ({"shards": 2}, "shards must be like"),
        ({"shards": {"trees": 2}}, "'chains', 'rows'; got 'trees'"),
        ({"shards": {"rows": 0}}, "at least 1"),
        ({"shards": {"rows": 2, "chains": 3}}, "needs 6 devices .* has 4"),
    ],
)
def test_devices_that_are_not_there_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        fit("regression", **settings)


@pytest.mark.parametrize(
    ("name", "shards"),
    [("regression", {"chains": 2, "rows": 2}), ("mixed", {"rows": 3})],
    ids=["both", "rows"],
)
def test_shards_make_the_moves_of_one_device(name, shards):
    """These models draw nothing by row, so only rounding differs."""
    one, many = fit(name), fit(name, shards=shards)

    np.testing.assert_array_equal(many.split_counts_, one.split_counts_)
    for trace, draws in one.traces_.items():
        np.testing.assert_allclose(many.traces_[trace], draws, rtol=1e-3, atol=1e-3)


def test_a_sharded_run_goes_on_with_the_same_draws():
    whole = fit("regression", shards={"chains": 2, "rows": 2}, num_draws=70)
    resumed = fit("regression", shards={"chains": 2, "rows": 2}, num_draws=57)
    resumed.set_params(num_draws=70, warm_start=True).fit(X, Y)

    np.testing.assert_array_equal(resumed.predict_draws(X), whole.predict_draws(X))


def test_latent_variates_on_four_shards_give_the_posterior_of_one_device():
    # All shards hold the same rows, so variates that they shared would widen the posterior.
    rows, y = np.zeros((1024, 1)), np.arange(1024) < 512
    model = jaxbart.BARTClassifier(**SMALL | {"num_chains": 24, "num_warmup": 20, "num_draws": 40})

    one, many = (
        model.set_params(shards=shards).fit(rows, y).traces_["f"][..., 0]
        for shards in (None, {"rows": 4})
    )

    assert_mean(((many - 0.5) ** 2).mean(axis=1), reference=((one - 0.5) ** 2).mean(axis=1))


def test_run_chains_shards_its_chains():
    def run(**settings):
        def step(key, state, data):
            return state + jax.random.randint(key, (), 0, data)

        key = jax.random.key(0)
        return jaxbart.run_chains(key, lambda *_: 0, step, 9, num_chains=5, **settings)

    np.testing.assert_array_equal(run(device="cpu", shards={"chains": 4}), run())
    with pytest.raises(ValueError, match="only chains"):
        run(device="cpu", shards={"rows": 2})


class ExportedError(Exception):
    pass


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.usefixtures("accelerated_shape")
def test_every_model_lowers_for_cuda_and_exchanges_no_rows(name, monkeypatch):
    def export(sampler, layout, key, numbers, data):
        start = chunks.jitted_start(sampler.init, layout.mesh, data, key, numbers)
        state = start.eval_shape(data, key, numbers)
        chunk = chunks._jitted_chunk(*sampler[1:], layout)
        leaves, structure = jax.tree.flatten((data, state, key, numbers, np.zeros(6, np.int32)))
        flat = jax.jit(lambda *x: jax.tree.leaves(chunk.__wrapped__(*structure.unflatten(x))))
        raise ExportedError(jax.export.export(flat, platforms=["cuda"])(*leaves), data)

    monkeypatch.setattr(driver, "compile_chunk", export)
    with pytest.raises(ExportedError) as raised:
        fit(name, shards={"chains": 2, "rows": 2}, num_chains=4)
    exported, data = raised.value.args
    program, width = exported.mlir_module(), data.bins.width

    assert "callback" not in program
    assert "all_reduce" not in program
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot.*", program))
    for leaf, spec in zip(jax.tree.leaves(data), jax.tree.leaves(specs_of(data)), strict=True):
        assert leaf.shape[-1:] != (width,) or ROWS in spec
    gathered = re.findall(r"all_gather.*-> tensor<([\dx]+)x\w+>", program)
    assert gathered
    assert not any(str(width) in shape.split("x") for shape in gathered)


def test_an_accelerator_s_summaries_are_a_cpu_s_and_lower_for_cuda(request):
    def summarise(model):
        ends = [model.predict_interval(X, kind=kind) for kind in ("mean", "observation")]
        return np.column_stack([*model.predict(X, return_std=True), *ends])

    model = fit("regression")
    expected = summarise(model)
    request.getfixturevalue("accelerated_shape")

    np.testing.assert_allclose(summarise(model), expected, atol=1e-4)
    forests, bins = model.posterior_.predictor("mean.trees").recorded, model.encode(X)
    assert bins.accelerated
    predict = jax.jit(lambda codes: RecordedForests.sum_runs(forests, codes, True))
    assert jax.export.export(predict, platforms=["cuda"])(bins.codes).platforms == ("cuda",)
