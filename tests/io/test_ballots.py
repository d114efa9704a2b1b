"""Cast vote records, BLT, and PrefLib's categories and imbued files."""

import pytest

import bayesdyad as bd
from bayesdyad import Unordered

RECORD = """Cast Vote Record,Mayor 1st Choice,Mayor 2nd Choice,Mayor 3rd Choice
1,ann,bob,cat
2,bob,undervote,ann
3,cat,overvote,bob
4,ann,ann,cat
5,bob,undervote,undervote
"""
LENIENT = {"overvotes": "skip", "gaps": "close", "repeats": "first", "unranked": "below"}


def ranked(data):
    """Return each ballot's names, less the unranked rest."""
    return [[name for name in ordering if not isinstance(name, Unordered)] for ordering in data.to_orderings()]


def test_lenient_rules_go_on_past_each_mark(read):
    data = read(RECORD, **LENIENT | {"unranked": "omit"})
    assert data.to_orderings()[:4] == [["ann", "bob", "cat"], ["bob", "ann"], ["cat", "bob"], ["ann", "cat"]]
    assert data.items.tolist() == ["ann", "bob", "cat"]


@pytest.mark.parametrize(
    ("rule", "ballot", "first"), [("gaps", 1, "bob"), ("overvotes", 2, "cat"), ("repeats", 3, "ann")]
)
def test_a_strict_rule_ends_the_ballot(read, rule, ballot, first):
    assert ranked(read(RECORD, **LENIENT | {rule: "stop"}))[ballot] == [first]


@pytest.mark.parametrize("rule", ["overvotes", "gaps", "repeats"])
def test_a_rule_that_matters_is_asked_for(read, rule):
    with pytest.raises(bd.DataError, match=f"line \\d.*{rule}="):
        read(RECORD, **{name: value for name, value in LENIENT.items() if name != rule})


def test_two_skipped_ranks_end_a_ballot_and_one_does_not(read):
    text = "id,1st,2nd,3rd,4th\n1,a,,b,\n2,a,,,b\n3,a,b,c,d\n"
    assert ranked(read(text, gaps="stop_at_two", unranked="below"))[:2] == [["a", "b"], ["a"]]


def test_one_contest_of_several_is_picked(read):
    text = "id,Mayor Rank 1,Mayor Rank 2,Clerk Rank 1,Clerk Rank 2\n1,ann,bob,cy,di\n2,bob,ann,di,cy\n"
    with pytest.raises(bd.DataError, match="question="):
        read(text)
    assert read(text, question="clerk").to_orderings() == [["cy", "di"], ["di", "cy"]]


def test_long_ballots_are_cut_to_their_top(read):
    data = read("ordering\na>b>c>d\nd>c>b>a\n", top=2)
    assert data.to_orderings() == [["a", "b", Unordered("cd")], ["d", "c", Unordered("ab")]]


def test_blt_has_counts_ties_and_withdrawals(read):
    text = '4 1\n-4\n3 1 4 2 3 0\n2 2=3 1 0\n1 3 0\n0\n"Ann"\n"Bob"\n"Cat"\n"Dan"\n"Club election"\n'
    data = read(text, "club.blt")
    assert data.to_orderings() == [["Ann", "Bob", "Cat"], [{"Bob", "Cat"}, "Ann"], ["Cat", Unordered(["Ann", "Bob"])]]
    assert data.weights.tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    ("text", "message"), [("2 1\n1 1 2 0\n", "cut short"), ('2 1\n1 3 0\n0\n"a"\n"b"\n', "Line 2")]
)
def test_a_damaged_blt_is_refused(read, text, message):
    with pytest.raises(bd.DataError, match=message):
        read(text, "club.blt")


NAMES = "# NUMBER ALTERNATIVES: 3\n# ALTERNATIVE NAME 1: a\n# ALTERNATIVE NAME 2: b\n# ALTERNATIVE NAME 3: c\n"


def test_a_category_is_unordered(read):
    data = read(f"# DATA TYPE: cat\n{NAMES}4: {{1,2}},3\n1: 3,{{1,2}}\n", "approval.cat")
    assert data.to_orderings() == [[Unordered("ab"), "c"], ["c", Unordered("ab")]]
    assert data.weights.tolist() == [4, 1]


def test_the_last_tie_of_an_imbued_file_is_the_unranked_rest(read):
    text = f"# DATA TYPE: toc\n# MODIFICATION TYPE: imbued\n{NAMES}4: 1,{{2,3}}\n1: 3,2,1\n"
    assert read(text, "votes.toc").to_orderings()[0] == ["a", Unordered("bc")]
    assert read(text, "votes.toc", unordered=False).to_orderings()[0] == ["a", {"b", "c"}]


def test_candidates_may_be_numbered_ids(read):
    rows = "1,7,217572,219469\n2,7,219469,217572\n"
    data = read("Cast Vote Record,Precinct,Mayor Choice 1 of 2 (024),Mayor Choice 2 of 2 (024)\n" + rows, gaps="close")
    assert data.to_orderings() == [["217572", "219469"], ["219469", "217572"]]
    with pytest.raises(bd.DataError, match="ordering="):
        read("Cast Vote Record,Precinct,Mayor A,Mayor B\n" + rows, gaps="close")


@pytest.mark.parametrize(
    "names", ['"Ann" "Bob"\n"Title"', '"Ann" "Red"\n"Bob" "Blue"\n"Title"', 'Ann ""\nBob ""\nTitle']
)
def test_blt_names_may_share_a_line_or_have_a_party(read, names):
    assert read(f"2 1\n3 1 2 0\n0\n{names}\n", "club.blt").to_orderings() == [["Ann", "Bob"]]
