import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sympatry.errors import SympatryError
from sympatry.formula import Units, describe_columns, parse_formula

PAIRS = st.lists(st.tuples(st.integers(8, 11), st.sampled_from("abc")), min_size=1, max_size=8)


@given(PAIRS, PAIRS)
def test_units_are_the_sorted_combinations(training, new):
    known = sorted(set(training))
    units = Units.learn(("g", "h"), pd.DataFrame(training, columns=["g", "h"]))
    assert units.labels == [f"{g}:{h}" for g, h in known]
    assert units.index.tolist() == [known.index(pair) for pair in training]
    located = units.locate(pd.DataFrame(new, columns=["g", "h"]))
    assert located.tolist() == [known.index(pair) if pair in known else -1 for pair in new]


def test_a_label_is_the_same_as_a_number_or_as_text():
    units = Units.learn(["g"], pd.DataFrame({"g": [10, "7", 7.0, "007", "b", 7]}))
    assert units.labels == ["007", "7", "10", "b"]
    assert units.index.tolist() == [2, 1, 1, 0, 3, 1]
    assert units.locate(pd.DataFrame({"g": [7.0, None, 8, 10]})).tolist() == [1, -1, -1, 2]


def test_with_no_grouping_each_row_is_a_unit_and_new_rows_are_unseen():
    table = pd.DataFrame(index=["b", "a"])
    units = Units.learn((), table)
    assert (units.labels, units.index.tolist(), units.locate(table).tolist()) == (["b", "a"], [0, 1], [-1, -1])


def test_a_missing_training_label_is_refused():
    with pytest.raises(SympatryError, match="'g' has no value for row 's2'"):
        Units.learn(["g"], pd.DataFrame({"g": [1, None]}, index=["s1", "s2"]))


def test_the_description_shows_how_columns_were_read():
    table = pd.DataFrame(
        {"soil": [1, 2, 3] * 2, "use": ["b", "NA"] * 3, "mire": list("aaabbb"), "plot": [1, 1, 2, 1, 2, 2]}
    )
    lines = describe_columns(parse_formula("~ soil + use + latent(2) + shared(1 | mire) + (1 | plot)"), table)
    assert lines[:5] == [
        "soil: numeric, 1 to 3",
        "use: factor with 2 levels ('NA', 'b'), reference 'NA'",
        "latent(2): 6 units, one for each row",
        "shared(1 | mire): 2 units, with 3 rows each",
        "(1 | plot): 2 units, with 3 rows each",
    ]
    for line, phrase in zip(lines[5:], ["write C(soil)", "level 'NA'", "group by mire:plot"], strict=True):
        assert phrase in line
    assert not any("Note" in line for line in describe_columns(parse_formula("C(soil) + (1 | mire/plot)"), table))
