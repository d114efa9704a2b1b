import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad.elicit import Query
from bayesdyad.inference.objective import PenalisedDensity, to_dense
from bayesdyad.inference.optimize import newton
from bayesdyad.inference.progress import Progress
from tests.cases import featured

ITEMS = list("abcdef")
quietly = pytest.mark.filterwarnings("ignore::bayesdyad.errors.BayesDyadWarning")


def answer(loop, count, key=None):
    for _ in range(count):
        query = loop.ask()
        loop.tell(query, sorted(query.items, key=key))


@quietly
@pytest.mark.parametrize(
    ("utility", "family"),
    [
        (bd.Bilinear(), None),
        (bd.Items() + bd.Linear(feature_map=lambda dyads: dyads["age"] * dyads["price"]), None),
        (bd.Items() + bd.Varying("who"), None),
        (bd.Kernel(inducing=5), None),
        (bd.Items() + bd.Latent(1), None),
        (bd.Bilinear() + bd.Neural(2), None),
        (bd.Items(), bd.LovaszMallowsFamily(bd.lovasz.DCG())),
        (bd.Items(), bd.LovaszMallowsFamily("learn")),
    ],
    ids=lambda value: repr(value)[:30],
)
@pytest.mark.slow
def test_every_term_and_family_learns_from_no_data(sides, utility, family):
    loop = bd.Elicitation(utility, *sides, size=3, family=family, random_seed=0)
    assert loop.current_fit.method == "prior"
    assert loop.current_fit.predict().shape[1] == 6
    answer(loop, 12)
    assert loop.current_fit.score(loop.data)["kendall_tau"] > 0.6
    assert "a" in loop.standings("c0").index[:3]


@pytest.mark.parametrize("sparse", [False, True])
def test_updates_follow_the_exact_laplace_approximation(sides, rng, sparse, monkeypatch):
    if sparse:
        monkeypatch.setattr(bd.limits, "DENSE_PARAMETERS", 1)
    loop = bd.Elicitation(bd.Bilinear(["age", "price", "brand"], scale=1), *sides, size=3, random_seed=0)
    answer(loop, 70, key=lambda item: ITEMS.index(item) / 2 - rng.gumbel())
    loop.ask()
    online = loop._learner.posterior
    assert 3 < online.refits < 35
    assert len(online._downdates) > 0
    posterior = PenalisedDensity(online._density.on(loop.data), np.ones(online.size))
    mode = newton(posterior, np.zeros(online.size), 100, Progress()).point
    root = np.linalg.cholesky(to_dense(posterior.information(mode), online.size))
    assert np.linalg.norm((online._mode - mode) @ root) < 0.1
    whitened = online._deviations @ root
    spread = np.linalg.eigvalsh(whitened.T @ whitened / len(whitened))
    np.testing.assert_allclose(spread, 1, atol=0.3)


# With a handful of responses `current_fit` may fall back on NUTS, whose diagnostics are not the subject here.
@pytest.mark.filterwarnings("ignore::bayesdyad.errors.ConvergenceWarning")
def test_ask_is_repeatable_and_looking_changes_nothing(sides):
    loops = [bd.Elicitation(bd.Bilinear(), *sides, random_seed=3) for _ in range(2)]
    for _ in range(6):
        assert loops[0].ask() == loops[0].ask() == loops[1].ask()
        loops[0].current_fit, loops[0].standings()
        for loop in loops:
            answer(loop, 1)


@pytest.mark.parametrize(
    ("ordering", "message"),
    [
        (["a", "b", "z"], "'z' is not in the question"),
        (["a", "b"], "leaves out 'c'"),
        (["a", "a", "b", "c"], "more than once"),
        ("abc", "must be a list"),
        ({"a", "b", "c"}, "must be a list"),
        ([["a", "b"], "c"], "not in the question"),
        ([bd.Unordered("abc")], "compares no two"),
        ([], "leaves out"),
        (None, "use skip"),
    ],
)
def test_an_invalid_answer_changes_nothing(tmp_path, ordering, message):
    with bd.Elicitation(bd.Items(), items=list("abc"), size=3, log=tmp_path / "log") as loop:
        query, before = loop.ask(), (tmp_path / "log").read_bytes()
        with pytest.raises(bd.DataError, match=message):
            loop.tell(query, ordering)
        assert (loop.answers, loop.ask(), (tmp_path / "log").read_bytes()) == (0, query, before)


def test_ties_skips_and_undo():
    loop = bd.Elicitation(bd.Items(), items=ITEMS, random_seed=0)
    answer(loop, 3)
    tied = loop.ask()
    loop.tell(tied, [set(tied.items)])
    assert "tie[2]" in loop.current_fit.summary().index
    with pytest.raises(bd.DataError, match="has been answered"):
        loop.tell(tied, list(tied.items))
    assert loop.undo() == tied == loop.ask()
    assert "tie[2]" not in loop.current_fit.summary().index
    loop.skip(tied)
    answer(loop, 30)
    assert loop.answers == len(loop.data) == len(loop.history) - 1 == 33
    assert set(tied.items) not in [set(ordering) for ordering in loop.data.to_orderings()[3:]]


def test_a_family_without_ties_refuses_one():
    loop = bd.Elicitation(bd.Items(), items=ITEMS, family=bd.LovaszMallowsFamily(bd.lovasz.DCG()))
    with pytest.raises(bd.DataError, match="cannot take a tie"):
        loop.tell(query := loop.ask(), [set(query.items)])
    assert loop.answers == 0


def test_picking_the_best_and_batches():
    loop = bd.Elicitation(bd.Items(), items=ITEMS, size=4, answer="best", budget=3, random_seed=0)
    queries = loop.ask_many(5)
    assert len({frozenset(query.items) for query in queries}) == len(queries) == 3
    for query in reversed(queries):
        loop.tell(query, min(query.items))
    assert loop.data.to_orderings()[0] == [min(queries[2].items), bd.Unordered(sorted(queries[2].items)[1:])]
    assert loop.done


def test_without_repeats_every_question_is_asked_once():
    loop = bd.Elicitation(bd.Items(), items=ITEMS, repeats=False, strategy="thompson", random_seed=0)
    answer(loop, 15)
    assert len({tuple(ordering) for ordering in loop.data.to_orderings()}) == 15
    assert loop.ask() is None


def test_stops_when_the_top_is_settled():
    loop = bd.Elicitation(bd.Items(), items=ITEMS, strategy="top_k", k=2, confidence=0.9, budget=200, random_seed=0)
    while not loop.done:
        answer(loop, 1)
    assert loop.answers < 100
    assert loop.top_k_probability >= 0.9
    assert set(loop.standings().index[:2]) == {"a", "b"}


@quietly
def test_starts_from_existing_rankings(tmp_path):
    data = featured()
    loop = bd.Elicitation(bd.Linear() + bd.Bilinear() + bd.Varying("who"), data=data, random_seed=0)
    answer(loop, 2)
    assert loop.data[:30].to_long().equals(data.to_long())
    query = loop.history.iloc[-1]
    offered = data.to_long().query("ranking == @query.context").set_index("item")["offer"]
    assert loop.data[-1].to_long()["offer"].tolist() == offered[query["ordering"]].tolist()
    loop.current_fit.save(tmp_path / "fit.nc")
    assert len(bd.load(tmp_path / "fit.nc").data) == 32


def test_new_items_join_existing_rankings():
    data = bd.Rankings.from_orderings([list("abc"), list("bac"), list("abc")] * 10)
    loop = bd.Elicitation(bd.Items(), items=list("dcba"), data=data, random_seed=0)
    assert loop.ask().context == "all"
    assert "d" in loop.ask().items
    loop.tell(Query("all", ["d", "c"]), ["c", "d"])
    assert loop.data.to_orderings() == [*data.to_orderings(), ["c", "d"]]


def test_items_that_the_model_cannot_tell_apart_are_never_settled():
    items = pd.DataFrame({"price": [1, 1, 2, 3, 4]}, list("abcde"))
    loop = bd.Elicitation(bd.Linear(), items=items, confidence=0.9, random_seed=0)
    answer(loop, 15, key="bacde".index)
    np.testing.assert_allclose(loop.standings().loc[["a", "b"], "p_top_k"], 0.5, atol=4 * 0.5 / 16)


@pytest.mark.parametrize("prices", [np.linspace(0, 1, 60), np.repeat([0, 0.5, 1], 20)], ids=["close", "equal"])
def test_questions_are_not_spent_on_items_that_are_alike(prices):
    loop = bd.Elicitation(bd.Linear(), items=pd.DataFrame({"price": prices}), random_seed=0)
    assert np.ptp(prices[list(loop.ask().items)]) > 0.3


def test_an_undo_does_not_let_an_answer_count_twice():
    loop = bd.Elicitation(bd.Items(), items=ITEMS, random_seed=0)
    for query in loop.ask_many(2):
        loop.tell(query, sorted(query.items))
    loop.undo()
    answer(loop, 1)
    with pytest.raises(bd.DataError, match="has been answered"):
        loop.tell(query, sorted(query.items))


@quietly
def test_a_log_carries_over_to_another_model(sides, tmp_path):
    with bd.Elicitation(bd.Bilinear(), *sides, log=tmp_path / "log", random_seed=0) as loop:
        loop.current_fit.save(tmp_path / "prior.nc")
        answer(loop, 4)
    later = bd.Elicitation(bd.Bilinear() + bd.Varying("who"), *sides, data=bd.elicit.read_log(tmp_path / "log"))
    assert (
        later.data.to_long()[["context", "item", "age", "who"]]
        .astype(str)
        .equals(loop.data.to_long()[["context", "item", "age", "who"]].astype(str))
    )
    assert bd.load(tmp_path / "prior.nc").predict().shape == (12, 6)


def test_a_feature_is_not_taken_for_ids():
    with pytest.raises(bd.DataError, match="ids or a feature"):
        bd.Elicitation(bd.Bilinear(), np.array([0.5, 1.5]), ITEMS)


def test_a_named_respondent(sides):
    loop = bd.Elicitation(bd.Bilinear(), *sides, targets=["c1"])
    assert loop.ask("c7").context == "c7"
    with pytest.raises(bd.DataError, match="Unknown context 'c77'"):
        loop.ask("c77")


def test_replay_learns_and_skips_what_the_data_cannot_answer():
    data = bd.datasets.simulate(80, 6, n_context_features=1, scale=4, random_seed=0).data
    curves = bd.elicit.replay(data, bd.Bilinear(), questions=[1, 40], runs=2, random_seed=0)
    means = curves.groupby(["questions", "strategy"])["kendall_tau"].mean()
    assert (means[40] > means[1] + 0.2).all()
    assert len(bd.plots.learning_curves(curves).lines) == 2
    choices = bd.elicit.replay(
        bd.datasets.load_travel_mode(), bd.Items() + bd.Linear(), "random", [200], runs=1, random_seed=0
    )
    assert choices["top_1_accuracy"].item() > 0.4


def test_questions_do_not_dwell_on_the_commonest_item():
    pairs = [[0, item] for item in range(1, 20)] * 3 + [[a, b] for a in range(1, 20) for b in range(1, a)]
    offered = bd.Rankings.from_orderings(pairs, unranked="omit")
    loop = bd.Elicitation(bd.Items(scale=0.3), dyads=offered, random_seed=0)
    answer(loop, 20)
    assert sum(0 in items for items in loop.history["items"]) < 12
