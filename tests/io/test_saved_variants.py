"""Each layout reads the same however a spreadsheet or a person saved it."""

import csv
import gzip
import io

import pytest

BALLOT_RULES = {"overvotes": "skip", "gaps": "close", "repeats": "first", "unranked": "below"}
SAMPLES = {
    "long": ("ranking,item,rank\n1,thé,2\n1,café,1\n1,eau,3\n2,eau,1\n2,thé,2\n", {}),
    "wide": ("respondent,thé,café,eau\n1,2,1,3\n2,3,2,1\n", {}),
    "places": ("voter,1st,2nd,3rd\n1,thé,café,eau\n2,eau,thé,café\n", {}),
    "ballots": ("ballot,1st,2nd,3rd\n1,thé,undervote,eau\n2,eau,overvote,café\n3,thé,thé,café\n", BALLOT_RULES),
    "pairs": ("left,right,winner\nthé,café,thé\ncafé,eau,tie\neau,thé,thé\n", {}),
    "matches": ("home_team,away_team,home_score,away_score\nthé,café,3,1\ncafé,eau,0,0\neau,thé,1,2\n", {}),
    "winners": ("winner_name,loser_name\nthé,café\ncafé,eau\n", {}),
    "best-worst": ("item1,item2,item3,best,worst\nthé,café,eau,café,eau\nthé,lait,eau,eau,thé\n", {}),
    "long maxdiff": ("task,item,value\n1,thé,1\n1,café,0\n1,eau,-1\n2,thé,0\n2,lait,-1\n2,eau,1\n", {}),
    "long choices": ("task,item,chosen\n1,thé,1\n1,café,0\n2,thé,0\n2,eau,1\n", {}),
    "wide choices": ("id,choice,price1,price2\n1,2,10,20\n2,1,11,21\n", {"dyad_features": ["price"]}),
}
# The other headers are the items' names.
OWN_HEADERS = {"wide": 1}


def rewritten(text, change=lambda rows: rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(change(list(csv.reader(io.StringIO(text)))))
    return buffer.getvalue()


VARIANTS = {
    "semicolons": lambda text: rewritten(text, delimiter=";"),
    "tabs": lambda text: rewritten(text, delimiter="\t"),
    "quoted, with CRLF": lambda text: rewritten(text, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: rewritten(text, delimiter="\t").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "empty cells around": lambda text: rewritten(
        text, lambda rows: [[*row, ""] for row in [*rows, [""] * len(rows[0])]]
    ),
    "a title": lambda text: "Spring survey\n\n" + text,
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_variant_reads_like_the_clean_file(read, sample, variant):
    text, options = SAMPLES[sample]
    assert read(VARIANTS[variant](text), **options).to_long().equals(read(text, **options).to_long())


@pytest.mark.parametrize("sample", SAMPLES)
def test_headers_may_be_in_capitals(read, sample):
    text, options = SAMPLES[sample]
    count = OWN_HEADERS.get(sample, len(text))
    shouted = rewritten(text, lambda rows: [[*map(str.upper, rows[0][:count]), *rows[0][count:]], *rows[1:]])
    assert read(shouted, **options).to_orderings() == read(text, **options).to_orderings()
