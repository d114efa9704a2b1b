import numpy as np
import pandas as pd
import pytest

import bayesdyad as bd
from bayesdyad.distributed import PartitionedRankings, cluster, contexts

pytestmark = pytest.mark.slow


def gathered(data):
    return bd.Rankings.concat([part.value for part in data._client.gather(list(data._parts))])


def test_partitions_may_store_the_same_values_in_different_types(client):
    import dask.dataframe as dd

    parts = [
        pd.DataFrame(
            {"ranking": np.arange(20, dtype=kind), "item": item, "rank": rank, "size": pd.Categorical([rank] * 20)}
        )
        for kind, item, rank in (("int32", "b", 1), ("int64", "c", 2), ("float64", "a", 3))
    ]
    parts.insert(1, parts[0][:0])
    table = dd.from_map(lambda number: parts[number], range(4), meta=parts[1], enforce_metadata=False)
    data = gathered(PartitionedRankings.from_long(table, dyad_features="size", client=client))
    assert data.to_orderings() == [["b", "c", "a"]] * 20
    assert data.dyad_features["size"].cat.categories.tolist() == [1, 2, 3]


def test_top_k_lists_in_a_hive_layout(client, tmp_path):
    table = pd.DataFrame({"ranking": np.repeat(range(8), 3), "item": list("abc") * 8, "rank": [2, 1, 3] * 8})
    table.loc[[0, 2], "rank"] = np.nan
    table.to_parquet(tmp_path / "votes", partition_cols=["item"])
    data = gathered(PartitionedRankings.from_long(tmp_path / "votes", unranked="below", client=client))
    expected = bd.Rankings.from_long(table, unranked="below")
    pd.testing.assert_frame_equal(data.to_wide().sort_index(), expected.to_wide())
    with pytest.raises(bd.DataError, match="applies to blank ranks"):
        PartitionedRankings.from_long(
            sorted(tmp_path.glob("votes/item=b/*")), item="ranking", unranked="below", client=client
        )


def test_too_many_contexts_are_not_kept(client, write, long_table, monkeypatch):
    options = {"context": "site", "context_features": "age", "client": client}
    assert len(PartitionedRankings.from_long(write(long_table), **options)._contexts.table) == 31
    monkeypatch.setattr(contexts, "MAX_STORED_CONTEXTS", 30)
    assert PartitionedRankings.from_long(write(long_table), **options)._contexts.table is None


def test_faults_between_partitions_are_found(client, write):
    first = pd.DataFrame({"left": ["a"], "right": ["b"], "winner": ["a"], "site": [1], "age": [20]})
    with pytest.raises(bd.DataError, match=r"context 1 has 20\.0 in one partition and 30\.0 in another"):
        PartitionedRankings.from_pairs(
            write([first, first.assign(age=30)]), context="site", context_features="age", client=client
        )
    with pytest.raises(bd.DataError, match="holds 'c' in row 2"):
        PartitionedRankings.from_pairs(write([first, first, first.assign(winner="c")]), client=client)
    rows = pd.DataFrame({"ranking": np.repeat(range(9), 2), "item": list("ab") * 9, "rank": [1, 2] * 9})
    with pytest.raises(bd.DataError, match=r"appears twice in ranking 0 \(row 0 and row 18\)"):
        PartitionedRankings.from_long(write([rows, rows[:1]]), client=client)
    with pytest.raises(bd.DataError, match="one value for each item"):
        PartitionedRankings.from_long(write(rows.assign(price=rows["ranking"])), item_features="price", client=client)


def test_bad_arguments(client, write, long_table, tmp_path, monkeypatch):
    folder = write(long_table)
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.parquet").write_text("ranking,item,rank")
    for table, options, message in (
        (folder, {"weight": "wieght"}, "Did you mean 'weight'"),
        (folder, {"weight": long_table["weight"]}, "must name columns"),
        (folder, {"items": ["a"]}, "Unknown item"),
        (write(long_table[:0], 1), {}, "empty"),
        (long_table, {}, "use Rankings and Model"),
        (tmp_path / "absent", {}, "no Parquet files"),
        (tmp_path / "empty", {}, "Parquet"),
        (tmp_path / "text.parquet", {}, "cannot be read as Parquet"),
    ):
        with pytest.raises(bd.DataError, match=message):
            PartitionedRankings.from_long(table, client=client, **options)
    with pytest.raises(bd.ModelError, match="client= must be"):
        PartitionedRankings.from_long(folder, client=4)
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"\[dask\]"):
        PartitionedRankings.from_long(folder)
