"""`python -m jaxbart`: fit the diabetes data of Efron et al. (2004), and report on the fit."""

import time

import jax
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

from jaxbart import BARTRegressor


def main() -> None:
    """Print held-out error beside baselines, coverage, agreement, the device and the time."""
    X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    print(f"Diabetes data: {len(X)} rows to fit, {len(X_test)} held out, {X.shape[1]} features")
    began = time.perf_counter()
    model = BARTRegressor(random_state=0).fit(X, y)
    seconds = time.perf_counter() - began

    predictions = {
        "jaxbart": model.predict(X_test),
        "gradient boosting": HistGradientBoostingRegressor().fit(X, y).predict(X_test),
        "linear regression": LinearRegression().fit(X, y).predict(X_test),
        "the mean of y": np.full_like(y_test, y.mean()),
    }
    print("Held-out RMSE")
    for name, prediction in predictions.items():
        print(f"  {name:<18} {root_mean_squared_error(y_test, prediction):5.1f}")

    low, high = model.predict_interval(X_test, level=0.9).T
    print(f"90% intervals cover {np.mean((low <= y_test) & (y_test <= high)):.0%} of held-out rows")
    print(f"Device: {jax.devices()[0].device_kind}")
    print(f"Time: {seconds:.1f} s, with compiling\n")
    model.diagnostics(X_test)


if __name__ == "__main__":
    main()
