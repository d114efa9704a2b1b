import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, logsumexp

import bayesdyad as bd
from bayesdyad.cli import main
from bayesdyad.terms.group_residuals import GroupResiduals
from tests.arena.conftest import LENGTH, SMALL, read_votes


def test_intervals_are_those_of_the_contrasts(votes):
    fit = bd.Model(read_votes(votes), bd.Items()).fit("laplace", **SMALL)
    for anchor, reference in ((None, None), ({"medium": 0}, "medium")):
        board = fit.leaderboard(anchor=anchor, ci_prob=0.8)
        expected = fit.contrasts(reference, ci_prob=0.8).loc["all"].loc[board.index, ["mean", "sd", "lower", "upper"]]
        np.testing.assert_allclose(board[["utility", "sd", "utility_lower", "utility_upper"]], expected, atol=1e-12)
    ranks = fit.utility_ranks(ci_prob=0.8).loc["all"].drop(columns="utility")
    pd.testing.assert_frame_equal(board[ranks.columns], ranks)


@pytest.mark.parametrize("family", [None, bd.ThurstoneFamily()], ids=repr)
def test_elo_points_are_log_odds(family):
    data = bd.Rankings.from_orderings([["a", "b"], ["b", "a"]], weight=[55, 45])
    ratings = bd.Model(data, bd.Items(), family).fit("mle").leaderboard(scale="elo")["utility"]
    assert ratings.mean() == pytest.approx(1000)
    assert ratings["a"] - ratings["b"] == pytest.approx(400 * np.log10(55 / 45), rel=0.005)


def test_a_board_by_category_averages_to_the_overall_one():
    orderings, weights = [["a", "b"], ["b", "a"]] * 2, [27, 3, 4, 6]
    topics = pd.DataFrame({"topic": ["code", "code", "poem", "poem"]})
    data = bd.Rankings.from_orderings(orderings, weight=weights, context_features=topics)
    fit = bd.Model(data, bd.Bilinear()).fit("mle")
    board = fit.leaderboard(by="topic", anchor={"b": 0})
    assert board.index.tolist() == [("code", "a"), ("code", "b"), ("poem", "b"), ("poem", "a")]
    np.testing.assert_allclose(board["utility"].xs("a", level="item"), logit([0.9, 0.4]), atol=1e-6)
    assert board["rankings"].tolist() == [30, 30, 10, 10]
    assert fit.leaderboard(anchor={"b": 0}).loc["a", "utility"] == pytest.approx([0.75, 0.25] @ logit([0.9, 0.4]))


def test_topics_are_averaged_and_prompts_left_out(votes):
    data = read_votes(votes.assign(topic=votes["prompt"] % 3 == 0), groups=["prompt", "topic"])
    fit = bd.Model(data, bd.Items() + bd.Varying("prompt", scale=0.5) + bd.Varying("topic", scale=0.5)).fit("map")
    by_topic = fit.leaderboard(by="topic")["utility"].unstack()
    expected = fit.without("by_prompt").utility(pd.DataFrame({"topic": [False, True]})).squeeze().to_pandas()
    np.testing.assert_allclose(by_topic[expected.columns], expected, atol=1e-9)
    np.testing.assert_allclose(fit.leaderboard()["utility"][by_topic.columns], [2 / 3, 1 / 3] @ by_topic, atol=1e-9)


def test_standard_errors_match_those_of_the_prompts_means(rng):
    """With many votes on each prompt, a difference in worth is a mean of independent log odds."""
    wins = rng.binomial(400, expit(rng.normal(0.5, 1, 30)))
    table = pd.DataFrame({"left": "a", "right": "b", "prompt": range(30), "wins": wins, "losses": 400 - wins})
    data = bd.Rankings.from_pairs(table, counts={"wins": "left", "losses": "right"}, groups="prompt")
    board = bd.arena.fit_leaderboard(data, **SMALL).leaderboard(anchor={"b": 0})
    assert board.loc["a", "sd"] == pytest.approx(pd.Series(logit(wins / 400)).sem(), rel=0.2)


def read_shifted(table):
    return bd.Rankings.from_pairs(table.assign(p=expit(logit(table["p"]) + 2)), probability="p", groups="prompt")


def test_only_a_shared_baseline_gets_prompt_effects(rng, tmp_path):
    table = pd.DataFrame({"left": np.tile(list("abcdef"), 40), "right": "base", "prompt": np.repeat(range(40), 6)})
    table["p"] = expit(np.tile(np.linspace(-1, 1, 6), 40) + rng.normal(0, 2, 40)[table["prompt"]])
    fit = bd.arena.fit_leaderboard(bd.Rankings.from_pairs(table, probability="p", groups="prompt"), **SMALL)
    assert [block.size for block in fit.posterior.specification.blocks] == [7, 40]
    rates = bd.arena.compute_win_rates(fit, "base").drop("base")
    observed = table.groupby("left")["p"].agg(["mean", "sem"]).loc[rates.index]
    np.testing.assert_allclose(rates["win_rate"], observed["mean"])
    # The board has the log odds of the mean probability, and not the larger mean log odds over the prompts.
    shifted = bd.Model(read_shifted(table), bd.Items(scale=10) + GroupResiduals("prompt")).fit("map")
    odds = shifted.leaderboard(anchor={"base": 0})["utility"]
    assert odds.drop("base").mean() == pytest.approx(logit(expit(logit(table["p"]) + 2).mean()), rel=0.15)
    assert (rates["win_rate_sd"] > observed["sem"]).all()
    known, new = (fit.utility(pd.DataFrame({"prompt": [label]})).sel(item="base").std() for label in (0, 99))
    assert new > known
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bd.load(tmp_path / "fit.nc").leaderboard(), fit.leaderboard())


def test_win_rates_are_the_observed_ones_and_control_for_length(votes):
    votes = votes[(votes["model_b"] == "medium") | (votes["model_a"] == "medium")]
    fit = bd.Model(read_votes(votes, dyad_features=LENGTH), bd.Items() + bd.Linear()).fit("mle")
    rates = bd.arena.compute_win_rates(fit, "medium")
    is_first = votes["model_b"] == "medium"
    points = votes["winner"].map({"model_a": 1.0, "tie": 0.5, "model_b": 0.0})
    observed = points.where(is_first, 1 - points).groupby(votes["model_a"].where(is_first, votes["model_b"])).mean()
    np.testing.assert_allclose(rates["win_rate"][observed.index], observed, atol=1e-6)
    half_gaps = fit.leaderboard(anchor={"medium": 0})["utility"][rates.index] / 2
    delta = fit.summary().loc["tie[2]", "mean"]
    expected = (np.exp(half_gaps) + delta / 2) / (2 * np.cosh(half_gaps) + delta)
    np.testing.assert_allclose(rates["length_controlled_win_rate"], expected)


def test_new_groups_get_joint_and_pointwise_scores(votes):
    data = read_votes(votes[votes["winner"] != "tie"], groups="prompt")
    train, test = data.split(0.05, by="prompt", random_seed=0)
    fit = bd.Model(train, bd.Items() + bd.Varying("prompt", scale=1)).fit("laplace", **SMALL)
    scores = fit.score(test)
    gaps = -np.diff(fit.posterior.utilities(test, np.arange(1000)))[:, ::2]
    assert scores["mean_pointwise_log_likelihood"] == pytest.approx(np.log(expit(gaps).mean(axis=0)).mean())
    assert scores["mean_joint_log_likelihood"] == scores["mean_log_likelihood"]
    totals = pd.DataFrame(np.log(expit(gaps)).T).groupby(test.groups["prompt"].to_numpy()).sum()
    assert scores["log_likelihood"] == pytest.approx(np.sum(logsumexp(totals, axis=1) - np.log(1000)), abs=0.5)
    assert "mean_pointwise_log_likelihood" not in fit.score(train)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "prompt"}, "same for every 'prompt'"),
        ({"by": "promt"}, "prompt"),
        ({"anchor": {"huge": 1}}, "huge"),
        ({"anchor": "large"}, "must map an item"),
        ({"scale": "glicko"}, "elo"),
    ],
)
def test_invalid_arguments_are_refused(votes, options, message):
    with pytest.raises(bd.BayesDyadError, match=message):
        bd.Model(read_votes(votes, groups="prompt"), bd.Items()).fit("map").leaderboard(**options)


@pytest.mark.parametrize("sides", [{}, {"model_a": "left", "model_b": "right"}])
def test_the_command_controls_for_prompts_position_and_length(votes, sides, tmp_path, capsys):
    votes = votes.rename(columns=sides).replace({"winner": sides})
    votes[votes["prompt"] < 12].to_csv(tmp_path / "votes.csv", index=False)
    flags = ["--judge", "source", "--reference", "human", "--method", "laplace", "--draws", "100"]
    assert not main(["fit", str(tmp_path / "votes.csv"), *flags])
    output = capsys.readouterr().out
    for expected in ("Varying(by='prompt')", "JudgeBias", "beta[advantage]", "beta[length]", "Leaderboard"):
        assert expected in output
