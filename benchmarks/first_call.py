"""Time a new process with no cache that imports, fits 1,000 rows and predicts 1,000 more.

Each library runs 4 chains of 2,000 sweeps of 200 trees. For dbarts only the two calls count.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
from libraries import Run, fit_dbarts
from problems import make_problem

START = "import numpy as np; X, y, rows = np.load('data.npz').values()\n"
OURS = """from jaxbart import BARTRegressor
lengths = dict(num_chains=4, num_warmup=1000, num_draws=1000, thin=1, progress=False)
BARTRegressor(**lengths, {}).fit(X, y).predict(rows)"""
BARTZ = """import os, jax; jax.config.update("jax_num_cpu_devices", os.cpu_count())
from bartz import Bart, SparseConfig
lengths = dict(num_chains=4, n_burn=1000, n_save=1000, printevery=None)
model = Bart(np.float32(X.T), np.float32(y), sparse=SparseConfig(enabled={}), **lengths)
np.asarray(model.predict(np.float32(rows.T)))"""
SCRIPTS = {
    "jaxbart, with k=2 and no sparse prior": OURS.format("k=2, sparse=False"),
    "jaxbart, with its default prior": OURS.format(""),
    "bartz": BARTZ.format(False),
    "bartz, with the sparse prior": BARTZ.format(True),
}


def time_script(script, folder, **variables):
    inherited = {name: x for name, x in os.environ.items() if "CACHE" not in name}
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", START + script], cwd=folder, env=inherited | variables, check=True
    )
    return time.perf_counter() - began


def main():
    X, y, rows, _ = make_problem("jumps", 1000, 1)
    seconds, predict = fit_dbarts(X, y, rows, Run(4, 1000, 1))
    print(f"dbarts: {seconds + timeit.timeit(predict, number=1):.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", X, y, rows)
        for name, script in SCRIPTS.items():
            print(f"{name}: {min(time_script(script, folder) for _ in range(2)):.1f} s", flush=True)
        cache = {
            "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        _, warm = (time_script(OURS.format(""), folder, **cache) for _ in range(2))
        print(f"jaxbart, with its default prior and JAX's cache: {warm:.1f} s")


if __name__ == "__main__":
    main()
