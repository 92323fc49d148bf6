"""Print the peak memory of a process that fits and predicts a large problem with many chains."""

import resource

import numpy as np

from jaxbart import BARTRegressor

rng = np.random.default_rng(0)
X = rng.random((400_000, 17))
y = np.sin(6 * X[:, 0]) * X[:, 1] + X[:, 2] + rng.normal(0, 0.5, len(X))
model = BARTRegressor(num_chains=16, num_warmup=20, num_draws=20, random_state=0).fit(X, y)
model.predict(X)
model.predict_interval(X)
print(f"Peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
