"""A pandas object is matched by label and anything else by position; a mask is honoured; ids are not quietly new."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesdyad as bd
from bayesdyad import Rankings
from bayesdyad.data.near_duplicates import group_equivalent_labels

ORDERS = [["x", "y", "z"], ["z", "x", "y"], ["y", "z", "x"]]
RANKS = pd.DataFrame({"y": [2, 3, 1], "x": [1, 2, 3], "z": [3, 1, 2]})
AGES = np.array([[20.0], [40.0], [60.0]])
COLUMNAR = pytest.mark.parametrize("convert", [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])


def column(table):
    return table.iloc[:, 0].to_dict()


class TestSeries:
    @pytest.mark.parametrize("index", [list("pqr"), [2, 0, 1], [0, 1, 2]])
    def test_beside_a_frame_it_goes_by_label(self, index):
        weight = pd.Series([1, 2, 3], index).iloc[::-1]
        assert Rankings.from_wide(RANKS.set_axis(index), weight=weight).weights.tolist() == [1, 2, 3]

    def test_it_may_hold_more_labels_than_a_filtered_frame(self):
        assert Rankings.from_wide(RANKS.iloc[[2, 0]], weight=pd.Series([1, 2, 3])).weights.tolist() == [3, 1]

    @pytest.mark.parametrize("orderings", [ORDERS, np.array(ORDERS), pl.Series(ORDERS), pa.array(ORDERS)])
    def test_beside_rows_without_labels_it_goes_by_position(self, orderings):
        assert Rankings.from_orderings(orderings, weight=pd.Series([1, 2, 3], [9, 4, 6])).weights.tolist() == [1, 2, 3]
        contexts = pd.Series(list("pqr"), [2, 0, 1])
        with pytest.raises(bd.DataError, match="by position"):
            Rankings.from_orderings(orderings, context=contexts)
        data = Rankings.from_orderings(orderings, context=contexts.to_numpy())
        assert data.to_long()["context"].unique().tolist() == list("pqr")
        assert data.to_orderings() == ORDERS

    def test_two_in_different_orders_are_refused_beside_a_list(self):
        with pytest.raises(bd.DataError, match="different orders"):
            Rankings.from_orderings(ORDERS, context=pd.Series(list("pqr")), weight=pd.Series([1, 2, 3]).iloc[::-1])

    def test_labels_that_cannot_match_are_not_passed_over_in_silence(self):
        with pytest.raises(bd.DataError, match="by position"):
            Rankings.from_wide(RANKS, weight=pd.Series([1, 2, 3], list("rqp")))
        with pytest.raises(bd.DataError, match="as text"):
            Rankings.from_wide(RANKS, weight=pd.Series([1, 2, 3], list("210")))
        with pytest.raises(bd.DataError, match="index"):
            Rankings.from_wide(RANKS.set_axis([0, 1, 0]), weight=pd.Series([1, 2, 3]))

    def test_flags_select_by_id(self):
        data = Rankings.from_wide(RANKS.set_axis(list("pqr")))
        flags = pd.Series({"r": True, "q": None, "p": False}, dtype="boolean")
        assert data[flags].ids.tolist() == data[1:][flags].ids.tolist() == ["r"]
        for by_position in (flags.reset_index(drop=True), pl.Series([True, None, False])):
            assert data[by_position].ids.tolist() == ["p"]
        assert data[np.ma.array([True, True, False], mask=[False, True, False])].ids.tolist() == ["p"]

    def test_metrics_match_items_rankings_and_weights(self):
        true = RANKS.set_axis(list("pqr"))
        assert bd.metrics.footrule(true.loc["q"], true.loc["q"].iloc[::-1]) == 0
        assert bd.metrics.footrule(true.loc[["q"]], true.loc["q"].iloc[::-1]) == 0
        assert bd.metrics.footrule(true.iloc[1:], true.iloc[::-1, ::-1]) == 0
        guess = true.assign(y=[2, 3, 2], z=[3, 1, 1])
        assert bd.metrics.footrule(true, guess, weight=pd.Series({"r": 2, "q": 1, "p": 1})) == 1
        with pytest.raises(bd.DataError, match="different items"):
            bd.metrics.footrule(true.loc["q"], true.loc["q"].rename({"x": "w"}))

    def test_estimators_match_their_arguments(self):
        X = pd.DataFrame({"age": AGES[:, 0]}, list("pqr"))
        Y, weight = RANKS.set_axis(X.index), pd.Series([1.0, 2.0, 5.0], X.index)
        ranker = bd.LabelRanker(bd.Bilinear(scale=1))
        expected = ranker.fit(X, Y.to_numpy(), weight.to_numpy()).predict_proba(X)
        score = ranker.score(X, Y.to_numpy(), weight.to_numpy())
        np.testing.assert_allclose(ranker.fit(X, Y.iloc[::-1], weight.iloc[[1, 2, 0]]).predict_proba(X), expected)
        assert ranker.score(X, Y.iloc[::-1, ::-1], weight.iloc[[1, 2, 0]]) == pytest.approx(score)
        means = bd.aggregate.LovaszKMeans(1).fit(Y, sample_weight=weight.iloc[::-1]).cluster_centers_
        np.testing.assert_allclose(means[0], np.average(Y, 0, weight))

    def test_labelled_matrices(self):
        distances = pd.DataFrame([[0, 3, 4], [3, 0, 5], [4, 5, 0]], list("xyz"), list("xyz"))
        np.testing.assert_allclose(bd.embed.smacof(distances[list("zxy")])[0], bd.embed.smacof(distances.values)[0])
        with pytest.raises(bd.DataError, match="in its order"):
            bd.lovasz.extension(pd.Series({"z": 1.0, "x": 2.0, "y": 0.0}), bd.lovasz.Cut(distances))


class TestArraysOfFeatures:
    def test_contexts_follow_the_rows(self):
        data = Rankings.from_wide(RANKS.set_axis(list("rqp")), context_features=AGES)
        assert column(data.context_features) == {"r": 20, "q": 40, "p": 60}
        data = Rankings.from_orderings(ORDERS, context=list("qpq"), context_features=AGES[[0, 1, 0]])
        assert column(data.context_features) == {"q": 20, "p": 40}
        with pytest.raises(bd.DataError, match="follow the table's rows"):
            Rankings.from_wide(RANKS.set_axis([1, 2, 0]), context_features=AGES)

    def test_contexts_may_be_the_numbers_of_its_rows(self):
        data = Rankings.from_orderings(ORDERS, context=[1, 0, 1], context_features=AGES[:2])
        assert column(data.context_features) == {0: 20, 1: 40}

    def test_an_order_in_doubt_is_refused(self):
        with pytest.raises(bd.DataError, match="context_features= has no index"):
            Rankings.from_orderings(ORDERS, context=list("qpq"), context_features=AGES[:2])
        with pytest.raises(bd.DataError, match="reset_index"):
            Rankings.from_orderings(ORDERS, context_features=pd.DataFrame(AGES, [1, 2, 0]))
        with pytest.raises(bd.DataError, match="indexed by item"):
            Rankings.from_orderings([[0, 1, 2]], items=[2, 0, 1], item_features=AGES)
        with pytest.raises(IndexError, match="labels and positions disagree"):
            Rankings.from_orderings(ORDERS)[pd.Series([True, False, False], [2, 0, 1])]

    def test_items_follow_the_columns_or_the_list(self):
        assert column(Rankings.from_wide(RANKS, item_features=AGES).item_features) == {"y": 20, "x": 40, "z": 60}
        data = Rankings.from_orderings(ORDERS, items=list("zyx"), item_features=AGES)
        assert column(data.item_features) == {"z": 20, "y": 40, "x": 60}

    def test_a_square_array_of_dyad_features_is_not_transposed(self):
        table = pd.DataFrame({"ranking": 0, "item": ["x", "y"], "rank": [1, 2]}, [5, 3])
        values = np.array([[1.0, 2.0], [3.0, 4.0]])
        np.testing.assert_array_equal(Rankings.from_long(table, dyad_features=values).dyad_features, values)

    @pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
    def test_a_column_of_ids_comes_before_row_numbers(self, convert):
        sizes = convert({"item": [2, 0, 1], "size": [5.0, 6.0, 7.0]})
        data = Rankings.from_orderings([[0, 1, 2]], item_features=sizes)
        assert data.item_features.to_dict() == {"size": {2: 5, 0: 6, 1: 7}}


class TestMasks:
    def test_a_masked_cell_is_blank(self):
        ranks = np.ma.array([[1, 2, 3], [2, 1, 1]], mask=[[0, 0, 0], [0, 0, 1]])
        assert Rankings.from_wide(ranks, unranked="omit").to_orderings() == [[0, 1, 2], [1, 0]]
        orderings = np.ma.masked_equal([[4, 5, 6], [6, 5, -1]], -1)
        for given in (orderings, list(orderings)):
            data = Rankings.from_orderings(given, unranked="omit")
            assert str(data.to_orderings()) == "[[4, 5, 6], [6, 5]]"
        assert bd.metrics.kendall_tau(ranks, [[1, 2, 3], [2, 1, 3]]) == 1

    @pytest.mark.parametrize(
        "use",
        [
            lambda masked: Rankings.from_orderings(ORDERS, weight=masked),
            lambda masked: bd.metrics.kendall_tau([1, 2, 3], masked),
            lambda masked: bd.aggregate.combine_scores(masked[None]),
            lambda masked: bd.aggregate.LovaszKMeans(1).fit(masked[None]),
            lambda masked: bd.LabelRanker().fit(AGES, RANKS, masked),
        ],
    )
    def test_what_is_under_a_mask_is_never_read(self, use):
        with pytest.raises(bd.DataError, match=r"blank|missing|NaN"):
            use(np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0]))

    def test_a_masked_feature_is_missing(self):
        data = Rankings.from_orderings(ORDERS, context_features=np.ma.array([[1.0], [2.0], [3.0]], mask=[0, 1, 0]))
        np.testing.assert_array_equal(data.context_features.iloc[:, 0], [1, np.nan, 3])


class TestLookalikes:
    @pytest.mark.parametrize(
        "pair",
        [
            (7, "7"),
            (7, "007"),
            (7.0, "7"),
            ("a b", "a\u00a0b"),
            ("a", "a "),
            ("a", "\ufeffa"),
            ("\u00e9", "e\u0301"),
            (b"a", "a"),
            (pd.Timestamp("2020-02-03"), "2020-02-03"),
            (("a", 1), ("a", "1")),
        ],
    )
    def test_what_looks_the_same(self, pair):
        assert group_equivalent_labels(pd.Index(list(pair), tupleize_cols=False)) == [list(pair)]

    def test_what_does_not(self):
        assert not group_equivalent_labels(pd.Index(["7", "007", "7.10", "7.1", "ab", "a b", "A b", "名"]))

    def test_a_fit_refuses_its_own_ids_written_another_way(self):
        def data(context=(1, 2, 3), site=("s", "t", "t"), x="x"):
            return Rankings.from_wide(
                RANKS.rename(columns={"x": x}), context=list(context), groups={"site": list(site)}
            )

        utility = bd.Items(scale=1) + bd.Varying("site", scale=1) + bd.Varying("context", scale=1)
        fit = bd.Model(data(), utility).fit("map")
        for changes in ({"context": "123"}, {"site": ("S", "t", "t")}, {"x": "X"}):
            with pytest.raises(bd.DataError, match=r"would count as new.*(text|case)"):
                fit.score(data(**changes))
        with pytest.raises(bd.DataError, match="would count as new"):
            fit.predict(pd.DataFrame(index=["2"]))
        assert fit.predict(pd.DataFrame(index=["4"])).shape == (1, 3)


class TestPolarsAndArrow:
    @COLUMNAR
    def test_tables_of_features_and_of_groups(self, convert):
        data = Rankings.from_wide(
            RANKS.set_axis([7, 3, 5]),
            groups=convert({"site": list("sts")}),
            context_features=convert({"age": [20.0, 40.0, 60.0]}),
            item_features=convert({"item": list("zxy"), "size": [1.0, 2.0, 4.0]}),
        )
        assert column(data.groups) == {7: "s", 3: "t", 5: "s"}
        assert column(data.context_features) == {7: 20, 3: 40, 5: 60}
        assert column(data.item_features) == {"z": 1, "x": 2, "y": 4}

        fit = bd.Model(data, bd.Bilinear(scale=1)).fit("map")
        contexts, items = {"context": ["new"], "age": [30.0]}, {"item": ["u", "v"], "size": [0.5, 5.0]}
        expected = fit.utility(pd.DataFrame(contexts).set_index("context"), pd.DataFrame(items).set_index("item"))
        assert fit.utility(convert(contexts), convert(items)).identical(expected)

    @pytest.mark.parametrize("convert", [pl.Series, pa.array, lambda values: pa.chunked_array([values])])
    def test_columns_go_by_position(self, convert):
        options = {"weight": [1, 2, 3], "groups": list("sts"), "items": list("zyx"), "context": list("pqr")}
        data = Rankings.from_wide(RANKS.set_axis([2, 0, 1]), **{name: convert(own) for name, own in options.items()})
        found = [data.weights, data.groups["group"], data.items, data.contexts]
        assert [own.tolist() for own in found] == list(options.values())

    @COLUMNAR
    def test_orderings_metrics_and_estimators(self, convert):
        places = dict(zip(["1st", "2nd", "3rd"], map(list, zip(*ORDERS, strict=True)), strict=True))
        assert Rankings.from_orderings(convert(places)).to_orderings() == ORDERS
        ranks = convert(RANKS.to_dict("list"))
        assert bd.metrics.footrule(ranks, RANKS.set_axis([2, 0, 1]).iloc[:, ::-1]) == 0
        ranker = bd.LabelRanker(bd.Bilinear(scale=1)).fit(convert({"age": AGES[:, 0]}), ranks)
        assert ranker.items_.tolist() == list("yxz")
        assert ranker.feature_names_in_.tolist() == ["age"]
