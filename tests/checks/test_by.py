"""Checks of the training data fire at their nominal rate, and `by=` finds what is wrong with a survey's model."""

import numpy as np
import pytest
from scipy import stats

import bayesdyad as bd
from benchmarks.checks import CASES, replication


@pytest.mark.parametrize(
    ("case", "statistic"),
    [("wrong-people", "by_person"), ("wrong-bend", "by_price"), ("wrong-brand", "by_item"), ("wrong-tiring", "stages")],
)
def test_a_wrong_model_is_flagged(case, statistic):
    _, p_values = replication(case, "laplace", np.random.default_rng(0))
    assert p_values[statistic] < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("case", ["counts", "best-worst", "survey"])
def test_the_p_values_of_a_right_model_are_uniform(case):
    found = [replication(case, "laplace", np.random.default_rng(seed))[1] for seed in range(25)]
    # A single choice has one stage, which the fit absorbs whole.
    for name in found[0].index.drop(["stages"] if case == "survey" else []):
        # The fit absorbs part of each stage of a best-worst answer, so those p-values may only be too large.
        alternative = "greater" if (case, name) == ("best-worst", "stages") else "two-sided"
        values = [p_values[name] for p_values in found]
        assert stats.kstest(values, "uniform", alternative=alternative).pvalue > 1e-3, name


def test_an_unknown_name_is_refused_with_the_known_ones():
    model, _ = CASES["survey"](np.random.default_rng(0))
    with pytest.raises(bd.BayesDyadError, match="price"):
        bd.checks.predictive(model.fit("laplace", random_seed=0), by="prise")
