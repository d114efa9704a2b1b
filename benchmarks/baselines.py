"""The label rankers that Schäfer (2018) compares with, and a random forest.

    python benchmarks/baselines.py [--methods NAME ...] [SET ...]

Each takes training features and ranks (NaN where an item is absent), test features, and optional item features, and
returns test scores, higher better. Features are standardised on the training rows. The script prints Kendall's τ on
the folds of models/label_ranking.py.
"""

import argparse
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import bayesdyad as bd


def _with_constant(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    scaler = StandardScaler().fit(train)
    return [np.column_stack([np.ones(len(x)), scaler.transform(x)]) for x in (train, test)]


def _relative(ranks: np.ndarray) -> np.ndarray:
    """Put each ranking on a scale from 0 to 1, with absent items in the middle."""
    return np.nan_to_num(ranks / (1 + (~np.isnan(ranks)).sum(axis=1, keepdims=True)), nan=0.5)


def average_ranks(x, ranks, test, items=None):
    return np.tile(-_relative(ranks).mean(axis=0), (len(test), 1))


def pairwise_comparison(x, ranks, test, items=None):
    """A logistic regression for each pair, and weighted votes (Hüllermeier et al. 2008)."""
    (x, test), votes = _with_constant(x, test), np.zeros((len(test), ranks.shape[1]))
    for a, b in combinations(range(ranks.shape[1]), 2):
        seen = ~np.isnan(ranks[:, a] + ranks[:, b])
        wins = ranks[seen, a] < ranks[seen, b]
        if 0 < wins.sum() < len(wins):
            chance = LogisticRegression(alpha=0.01, max_iter=1000).fit(x[seen], wins).predict_proba(test)[:, 1]
        else:
            chance = wins.mean() if len(wins) else 0.5
        votes[:, a] += chance
        votes[:, b] += 1 - chance
    return votes


def constraint_classification(x, ranks, test, items=None):
    """One linear classifier on every pair, in the Kesler construction (Har-Peled, Roth & Zimak 2002)."""
    (x, test), size = _with_constant(x, test), ranks.shape[1]
    rows, better, worse = np.nonzero(ranks[:, :, None] < ranks[:, None, :])
    signs = np.where(np.arange(len(rows)) % 2, 1, -1)
    columns = np.hstack([label[:, None] * x.shape[1] + np.arange(x.shape[1]) for label in (better, worse)])
    values = np.hstack([x[rows], -x[rows]]) * signs[:, None]
    starts = np.arange(len(rows) + 1, dtype=np.int32) * columns.shape[1]
    constraints = sparse.csr_matrix(
        (values.ravel(), columns.ravel().astype(np.int32), starts), (len(rows), size * x.shape[1])
    )
    return test @ LinearSVC(fit_intercept=False).fit(constraints, signs).coef_.reshape(size, -1).T


def query_rank_rls(x, ranks, test, items=None):
    """Ridge regression of differences in rank within a query on x ⊗ y (Pahikkala et al. 2009)."""
    (x, test), y = _with_constant(x, test), np.eye(ranks.shape[1]) if items is None else items
    gram, moment = np.eye(x.shape[1] * y.shape[1]), 0.0
    patterns, pattern_of = np.unique(~np.isnan(ranks), axis=0, return_inverse=True)
    for number, offered in enumerate(patterns):
        rows, centred = pattern_of.ravel() == number, y[offered] - y[offered].mean(axis=0)
        gram += np.kron(x[rows].T @ x[rows], centred.T @ centred)
        moment -= x[rows].T @ ranks[rows][:, offered] @ centred
    return test @ np.linalg.solve(gram, moment.ravel()).reshape(x.shape[1], -1) @ y.T


def random_forest(x, ranks, test, items=None):
    return -RandomForestRegressor(100, max_features=0.5, random_state=0).fit(x, _relative(ranks)).predict(test)


BASELINES = {
    "AR": average_ranks,
    "RPC": pairwise_comparison,
    "CC": constraint_classification,
    "QRRLS": query_rank_rls,
    "forest": random_forest,
}


def held_out_tau(name: str, train: bd.Rankings, test: bd.Rankings) -> float:
    x, x_test = (data.context_features.loc[data.ids].to_numpy() for data in (train, test))
    items = pd.get_dummies(train.item_features).to_numpy(float) if train.item_features.shape[1] else None
    items = items if items is None else StandardScaler().fit_transform(items)
    scores = BASELINES[name](x, train.to_wide().to_numpy(float), x_test, items)
    return bd.metrics.kendall_tau(test.to_wide().to_numpy(), -scores)


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "models"))
    from label_ranking import folds_of

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("sets", nargs="*", default=bd.datasets.LABEL_RANKING_SETS)
    arguments = parser.parse_args()
    results = pd.DataFrame(columns=arguments.methods, dtype=float)
    for name in arguments.sets:
        folds = folds_of(name)
        results.loc[name] = [np.mean([held_out_tau(method, *fold) for fold in folds]) for method in arguments.methods]
        print(name, results.loc[name].round(3).to_dict(), flush=True)
    print("Mean", results.mean().round(3).to_dict())


if __name__ == "__main__":
    main()
