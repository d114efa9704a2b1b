"""Rank aggregation: potatoes against their true weights, classifiers' scores, and families by held-out likelihood.

python models/rank_aggregation.py [--quick] [--salad FOLDER] [potatoes] [classifiers] [families]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import gammaln
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import bayesdyad as bd
from bayesdyad.lovasz import DCG, Cardinality, TopK


def potatoes(arguments: argparse.Namespace) -> None:
    data, truth = bd.datasets.fetch_potatoes(), bd.datasets.fetch_potato_true_ranks()
    if arguments.quick:
        data = data.select(items=data.items[:8])
    truth, ranks = truth[data.items].rank(), data.to_wide()[data.items]
    mallows = bd.aggregate.ranking_consensus(data, random_seed=0)
    posterior = mallows.summary(ci_prob=0.9).filter(like="rank[", axis=0).set_axis(data.items)
    estimates = {
        "mean rank": -bd.aggregate.combine_scores(-ranks).scores[data.items],
        "Mallows": posterior["mean"],
        "Plackett-Luce": bd.Model(data, bd.Items()).fit("laplace", random_seed=0, progressbar=False).predict().iloc[0],
    }
    model = bd.Model(data, bd.Items(), bd.LovaszMallowsFamily(evenly_falling(len(data.items))))
    estimates["Lovász-Mallows, even"] = model.fit("map", progressbar=False).predict().iloc[0]
    taus = {name: bd.metrics.kendall_tau(truth, estimate[data.items].rank()) for name, estimate in estimates.items()}
    taus["one person, on average"] = np.mean([bd.metrics.kendall_tau(truth, row) for _, row in ranks.iterrows()])
    print(f"\nKendall's τ against the true order of {len(truth)} potatoes\n{pd.Series(taus).round(3).to_string()}")
    inside = truth.between(posterior["lower"], posterior["upper"]).sum()
    print(f"Mallows: θ = {mallows.theta.mean():.2f}, and the 90% intervals hold {inside} of the true ranks")


def evenly_falling(size: int) -> Cardinality:
    return Cardinality(np.arange(size)[::-1] / 2)


def classifiers(arguments: argparse.Namespace) -> None:
    """Learn a weight θ ≥ 0 for each classifier's class probabilities, on images that the classifiers have not seen."""
    images, digits = load_digits(return_X_y=True)
    train, rest = train_test_split(np.arange(len(digits)), train_size=300, stratify=digits, random_state=0)
    weigh, test = rest[: 100 if arguments.quick else 500], rest[500 : 700 if arguments.quick else None]
    members = {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "neighbours": KNeighborsClassifier(),
        "naive Bayes": GaussianNB(),
        "tree": DecisionTreeClassifier(random_state=0),
        "guess": DummyClassifier(strategy="stratified", random_state=0),
    }
    scores = {name: member.fit(images[train], digits[train]).predict_proba(images) for name, member in members.items()}

    def choices(rows: np.ndarray) -> bd.Rankings:
        table = pd.DataFrame({name: values[rows].ravel() for name, values in scores.items()})
        table = table.assign(ranking=rows.repeat(10), item=np.tile(np.arange(10), len(rows)))
        table["rank"] = np.where(table["item"] == digits[table["ranking"]], 1, np.nan)
        return bd.Rankings.from_long(table, dyad_features=list(scores), unranked="below")

    model = bd.Model(choices(weigh), bd.Linear(prior=pm.HalfNormal.dist(2.0)), bd.LovaszMallowsFamily(TopK(1)))
    fit = model.fit(draws=100 if arguments.quick else 800, tune=300, chains=2, random_seed=0, progressbar=False)
    theta, stacked = fit.summary().loc[[f"beta[{name}]" for name in scores]], np.stack(list(scores.values()), axis=1)
    accuracy = {name: (values[test].argmax(axis=1) == digits[test]).mean() for name, values in scores.items()}
    table = pd.DataFrame({"accuracy": accuracy}).assign(theta=theta["mean"].to_numpy(), sd=theta["sd"].to_numpy())
    for name, weights in (("equal weights", None), ("learned weights", theta["mean"].to_numpy())):
        combined = [bd.aggregate.combine_scores(stacked[row], weights=weights) for row in test]
        right = np.array([result.ordering[0] for result in combined]) == digits[test]
        table.loc[name, "accuracy"] = right.mean()
    confidence = np.array([result.confidence for result in combined])
    print(f"\nClassifiers of digits, on {len(test)} test images\n{table.round(3).to_string(na_rep='')}")
    print(f"Mean confidence: {confidence[right].mean():.2f} when right, {confidence[~right].mean():.2f} when wrong")


def held_out(data: bd.Rankings, utility: object, family: object, folds: int, quick: bool) -> np.ndarray:
    """Return each ranking's log-likelihood under a fit that did not see it."""
    fold_of, logp = np.random.default_rng(0).permutation(len(data)) % folds, np.empty(len(data))
    for fold in range(folds):
        fit = bd.Model(data[fold_of != fold], utility, family).fit(
            "laplace", draws=10 if quick else 50, random_seed=0, progressbar=False
        )
        for row in np.flatnonzero(fold_of == fold):
            logp[row] = fit.score(data[[row]])["log_likelihood"]
    return logp


def families(arguments: argparse.Namespace) -> None:
    studies = {
        "game": (bd.datasets.fetch_game(), bd.Items() + bd.Linear() + bd.Bilinear(), 2 if arguments.quick else 5)
    }
    if arguments.salad:
        studies["salad"] = bd.read(arguments.salad / "salad.csv"), bd.Items(), 2 if arguments.quick else 8
    if not arguments.quick:
        studies["vowel"] = bd.datasets.fetch_label_ranking("vowel"), bd.Bilinear(), 2
    print("\nHeld-out log-likelihood for each ranking, and its difference from Plackett-Luce's ± a standard error")
    for study, (data, utility, folds) in studies.items():
        size = len(data.items)
        print(f"{study}: {len(data)} rankings of {size} items, {folds} folds; uniform {-gammaln(size + 1):.3f}")
        baseline = held_out(data, utility, None, folds, arguments.quick)
        print(f"  {'Plackett-Luce':<24}{baseline.mean():>8.3f}")
        for name, f in {
            "top half": TopK(size // 2),
            "DCG": DCG(),
            "even": evenly_falling(size),
            "learned": "learn",
        }.items():
            logp = held_out(data, utility, bd.LovaszMallowsFamily(f), folds, arguments.quick)
            gain = logp - baseline
            error = gain.std(ddof=1) / np.sqrt(len(gain))
            print(f"  {'Lovász-Mallows, ' + name:<24}{logp.mean():>8.3f}{gain.mean():>+9.3f} ± {error:.3f}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (potatoes, classifiers, families)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--quick", action="store_true", help="fewer items, images and folds, and no vowel")
    parser.add_argument("--salad", type=Path, help="a folder with salad.csv, with columns judge, salad and rank")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part is called {', '.join(unknown)}")
    for name in arguments.parts or parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
