"""Leagues whose true worths are known, simulated without the package."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesdyad as bd

RATE, HALF_LIFE, HOME = 0.8, 2.0, 0.4


def covariance(times, rate=RATE, half_life=HALF_LIFE):
    pull = np.log(2) / half_life
    return rate**2 / (2 * pull) * np.exp(-pull * np.abs(np.subtract.outer(times, times)))


class League(NamedTuple):
    table: pd.DataFrame
    data: bd.Rankings
    # By time and team.
    worths: pd.DataFrame


@cache
def league(teams=6, rounds=12, matches=600, seed=0):
    """Matches on irregular days over six years. The last team enters halfway, and the first leaves then."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(0, 6, rounds))
    worths = rng.normal(0, 0.7, teams) + np.linalg.cholesky(covariance(times)) @ rng.normal(size=(rounds, teams))
    when = np.sort(rng.integers(rounds, size=matches))
    home, away = (rng.random((matches, teams - 1)).argsort()[:, :2] + (when >= rounds // 2)[:, None]).T
    won = rng.random(matches) < expit(worths[when, home] - worths[when, away] + HOME)
    names = np.array([f"team {number}" for number in range(teams)])
    winner = np.where(won, "left", "right")
    table = pd.DataFrame({"left": names[home], "right": names[away], "winner": winner, "year": times[when]})
    return League(table, bd.Rankings.from_pairs(table, advantage=True, time="year"), pd.DataFrame(worths, times, names))


UTILITY = bd.Items() + bd.Drift() + bd.Linear()


@cache
def fitted(method):
    with warnings.catch_warnings():
        if method == "nuts":  # Chains this short leave the scales an ESS of about 200.
            warnings.simplefilter("ignore", bd.ConvergenceWarning)
        return bd.Model(league().data, UTILITY).fit(method, draws=1000, chains=2, random_seed=0, progressbar=False)
