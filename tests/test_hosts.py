"""Two real processes on loopback, each with its own rows."""

import base64
import io
import json
import pickle
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxbart import BARTRegressor, hosts
from jaxbart.files import store
from tests import on_hosts


def launch(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [sys.executable, on_hosts.__file__, folder, port]
    processes = [subprocess.Popen([*command, index]) for index in "01"]
    try:
        return [process.wait(timeout=150) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_stop_together_resume_and_fit_as_one(tmp_path):
    survivor, killed = launch(tmp_path)

    assert killed == 9
    assert survivor != 0
    assert store.read(tmp_path / "checkpoint-0", [store.CHECKPOINT])[2].run.shape == (2, 50)

    assert launch(tmp_path) == [0, 0]

    first, second = (pickle.loads((tmp_path / f"results-{i}").read_bytes()) for i in (0, 1))
    X, y, weights = on_hosts.make_table()
    one, two = BARTRegressor(**on_hosts.SETTINGS).fit(X, y, weights), first["whole"]
    for model in first["resumed"], second["resumed"], second["whole"]:
        np.testing.assert_array_equal(model.predict_draws(X), two.predict_draws(X))
    for ours, theirs in zip(one.split_net_.features, two.split_net_.features, strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs))
    # Rounding parts the chains in the end, so their start is compared.
    np.testing.assert_allclose(two.predict_draws(X)[:, :12], one.predict_draws(X)[:, :12], 0, 1e-3)
    for name, draws in one.traces_.items():
        np.testing.assert_allclose(two.traces_[name][:, :12], draws[:, :12], 0, 1e-2)
    jax.tree.map(np.testing.assert_allclose, second["priors"], on_hosts.priors(X, y))

    causes = ["y is NaN", "same columns", "k=2", "cannot shard rows"]
    for results in first, second:
        assert all(map(str.__contains__, results["refusals"], causes)), results["refusals"]


def test_a_message_keeps_every_bit_and_type():
    arrays = [np.uint64([2**63 + 1]), np.eye(2, dtype=bool), np.array(["å", "b"], object)]
    message = {"arrays": arrays, "plain": [0.1 + 0.2, -np.inf, None, "é"], "one": np.float32(0.1)}

    assert repr(hosts.decode(hosts.encode(message) + b"  ")) == repr(message)


def test_a_message_runs_no_code():
    class Trap:
        def __reduce__(self):
            return pytest.fail, ("a message ran code",)

    np.save(file := io.BytesIO(), np.array([Trap()]))
    disguised = json.dumps({hosts.ARRAY: base64.b64encode(file.getvalue()).decode()}).encode()
    for message in pickle.dumps(Trap()), disguised:
        with pytest.raises(ValueError, match=r"decode|allow_pickle"):
            hosts.decode(message)
    with pytest.raises(TypeError, match="only arrays and JSON"):
        hosts.encode(Trap())
