"""Print the peak memory of a process that runs many chains."""

import argparse
import resource

import numpy as np

from jaxbart import BARTRegressor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--study", action="store_true", help="1,024 chains that drop their forests")
is_study = parser.parse_args().study

rng = np.random.default_rng(0)
X = rng.random((1000 if is_study else 400_000, 17))
y = np.sin(6 * X[:, 0]) * X[:, 1] + X[:, 2] + rng.normal(0, 0.5, len(X))
if is_study:
    model = BARTRegressor(num_chains=1024, keep_forests=False, random_state=0)
    model.set_params(record=lambda draw: {"splits": (draw.state.forest.cut > 0).sum()})
    model.fit(X, y).diagnostics()
else:
    model = BARTRegressor(num_chains=16, num_warmup=20, num_draws=20, thin=1, random_state=0)
    model.fit(X, y).predict(X)
    model.predict_interval(X)
print(f"Peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
