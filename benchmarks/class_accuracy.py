"""Cross-validated log loss of a default classifier, beside histogram boosting."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from jaxbart import BARTClassifier

TARGETS = {"credit_data": "Status", "wa_churn": "churn", "hpc_data": "class", "penguins": "species"}
NUM_FOLDS = 5


def row_losses(model, X, y, seed):
    folds = StratifiedKFold(NUM_FOLDS, shuffle=True, random_state=seed)
    chances = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
    return -np.log(chances[np.arange(len(y)), np.unique(y, return_inverse=True)[1]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds each table as NAME.csv")
    parser.add_argument("--tables", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    print("| Table | Rows | Classes | jaxbart | Boosting | Difference | Seconds per fold |")
    print("|---" * 7 + "|")
    for name in args.tables:
        X = pd.read_csv(args.folder / f"{name}.csv")
        y, began = X.pop(TARGETS[name]), time.time()
        ours = row_losses(BARTClassifier(progress=False, random_state=args.seed), X, y, args.seed)
        seconds = (time.time() - began) / NUM_FOLDS
        boosting = HistGradientBoostingClassifier(
            max_iter=1000, early_stopping=True, random_state=args.seed
        )
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
        theirs = row_losses(boosting, X, y, args.seed)
        gap = f"{np.mean(ours - theirs):.3f} ± {np.std(ours - theirs) / len(y) ** 0.5:.3f}"
        cells = f"{len(y):,}", str(y.nunique()), f"{ours.mean():.3f}", f"{theirs.mean():.3f}", gap
        print("|", " | ".join([name, *cells, f"{seconds:.0f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
