"""Time prediction beside dbarts, from 4 chains of 1,000 draws of 200 trees on 1,000 rows."""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
from libraries import Run, fit_dbarts
from problems import GENERATORS, make_problem

from jaxbart import BARTRegressor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--generator", choices=GENERATORS, default="jumps")
    args = parser.parse_args()
    X, y, _, _ = make_problem(args.generator, 1000, 1)
    rows, _ = GENERATORS[args.generator](np.random.default_rng(2), args.rows)

    predict = fit_dbarts(X, y, rows, Run(num_chains=4, num_draws=1000, seed=1))[1]
    peer = timeit.timeit(predict, number=1)
    print(f"dbarts: {peer:.2f} s for {args.rows:,} rows; it has all draws and no separate mean")

    model = BARTRegressor(num_chains=4, num_draws=1000, thin=1, progress=False, random_state=1)
    model.set_params(k=2, sparse=False).fit(X, y)
    for method in model.predict, model.predict_draws, model.predict_interval:
        first, *later = timeit.repeat(lambda method=method: method(rows), number=1, repeat=4)
        print(f"{method.__name__}: {min(later):.3f} s, {peer / min(later):.0f}x", end="; ")
        print(f"the first call, with compiling, {first:.2f} s")
    single = np.median(timeit.repeat(lambda: model.predict(rows[:1]), number=1, repeat=21))
    print(f"predict, one row: {single * 1e3:.1f} ms")
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        print(f"saved: {(Path(folder) / 'model').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
