import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sympatry.data import read_table
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError

PLAIN = "plot,pH,count,treatment\n007,4.5,1250,None\nPää,-0.25,,NA\n12,6,3,drained\n"
SEMICOLON = PLAIN.replace(",", ";").replace(".", ",")
LINES = PLAIN.splitlines()
EXPECTED = pd.DataFrame(
    {
        "plot": ["007", "Pää", "12"],
        "pH": [4.5, -0.25, 6],
        "count": [1250, np.nan, 3],
        "treatment": ["None", "NA", "drained"],
    }
)
SAVED_AS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": SEMICOLON,
    "tabs and decimal commas": SEMICOLON.replace(";", "\t"),
    "quoted decimal commas": PLAIN.replace("4.5", '"4,5"').replace("-0.25", '"-0,25"'),
    "declared separator": "sep=;\n" + SEMICOLON,
    "windows line ends": PLAIN.replace("\n", "\r\n"),
    "mac line ends": PLAIN.replace("\n", "\r"),
    "no final line end": PLAIN.strip(),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252": PLAIN.encode("cp1252"),
    "decomposed accents": PLAIN.replace("ä", "a\u0308"),
    "gzip": gzip.compress(PLAIN.encode()),
    "title": "Mire survey\n\n" + PLAIN,
    "padded titles": "Mire survey,,,\nExported,2021,,\n,,,\n" + PLAIN,
    "title with a comma": "Mires, 2021\n" + SEMICOLON,
    "empty rows": PLAIN.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in LINES),
    "separator after each row": LINES[0] + "\n" + "".join(f"{line},\n" for line in LINES[1:]),
    "spaces": PLAIN.replace(",", " , "),
    "quotes": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in LINES),
    "typographic minus": PLAIN.replace("-", "\u2212"),
    **{f"missing as {word}": PLAIN.replace(",,", f",{word},") for word in ["NA", "n/a", "NaN", "#N/A", "NULL"]},
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_is_the_same_however_it_was_saved(read, form):
    pd.testing.assert_frame_equal(read(SAVED_AS[form]), EXPECTED)


@pytest.mark.parametrize("header", ['"","y","x"', '"y","x"'])
def test_row_names_from_r_do_not_shift_the_columns(read, header):
    table = read(header + '\n"1",5,0.5\n"2",6,0.25\n')
    assert table["y"].tolist() == [5, 6]
    assert table["x"].tolist() == [0.5, 0.25]


def test_one_column_keeps_its_unobserved_rows(read):
    np.testing.assert_array_equal(read("y\n1\nNA\n3\n")["y"], [1, np.nan, 3])


def test_truth_values_are_numbers_even_with_gaps(read):
    table = read("a,b\nTRUE,true\nFALSE,NA\nTRUE,False\n")
    np.testing.assert_array_equal(Columns(table).read("a"), [1, 0, 1])
    np.testing.assert_array_equal(Columns(table).read("b"), [1, np.nan, 0])


def test_categorical_keeps_spelling_and_sorts_numbers_numerically(read):
    table = read("g,y\n10,1\n2,1\n1.10,1\n1.1,1\n,1\n", categorical="g")
    assert list(table["g"].cat.categories) == ["1.1", "1.10", "2", "10"]
    assert table["g"].cat.codes.tolist() == [3, 2, 1, 0, -1]


def test_a_frame_passes_through_and_is_never_changed():
    frame = pd.DataFrame({"g": [2, 1], "junk": [[1], {}]}, index=["b", "a"])
    assert read_table(frame) is frame
    assert read_table(frame, categorical=["g"]).index.tolist() == ["b", "a"]
    assert frame["g"].dtype == int


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y,x\n1,2\n2,dry\n3,4\n", "'dry' for row '1'"),
        ("y,x\n1,2\n2,-\n3,4\n", "'-' for row '1'"),
        ('y,x\n1,"1,234"\n2,5\n', "'1,234' for row '0'"),
        ("y;x\n1;1,234\n2;5\n", "'1,234' for row '0'"),
        ("y;x\n1;1.000\n2;5\n", "'1.000' for row '0'"),
        ("y;x\n1,5;1.250\n2;5\n", "'1.250' for row '0'"),
        ("y,x\n1,12%\n2,5%\n", "'12%', '5%'"),
        ("y,x\n1,wet\n2,Wet\n3,wet\n", "'Wet' and 'wet'.*row '1'"),
        ("y,x\n1,wet\n2,wet.\n3,wet\n", "'wet' and 'wet.'"),
        ("y,x,x\n1,2,3\n2,3,4\n", "'x' is repeated, in columns 2, 3"),
    ],
)
def test_a_doubtful_column_is_refused_only_when_used(read, content, message):
    columns = Columns(read(content))
    assert columns.read("y")[1] == 2
    with pytest.raises(SympatryError, match=message):
        columns.read("x")
    with pytest.raises(SympatryError):
        columns.numbers("x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        ("a,b\n", "no rows"),
        (b"PK\x03\x04\x14\x00\x00\x00", "not a text file"),
        (gzip.compress(PLAIN.encode())[:-9], "Cannot read"),
        ("1,2\n3,4\n", "Add a header"),
        ("y\n1,5\n2,5\n3,5\n", "line 2"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3.*2 cells"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3.*3 cells"),
        ("a,b\n1,2,3\n3,4\n6,7\n", "line 2.*3 cells"),
        ('a,b\n1,"x\n2,y\n', "quote"),
        ("g,y\na,1\nb,2\nTotal,3\n", "totals"),
        ("g,y,x\na,1,1\nb,2,1\nc,3,1\nd,4,1\ne,5,1\nAlla,15,5\n", "totals"),
    ],
)
def test_a_doubtful_file_is_refused(read, content, message):
    with pytest.raises(SympatryError, match=message):
        read(content)


def test_a_source_that_is_not_a_table_is_refused(tmp_path):
    for source in [tmp_path / "absent.csv", tmp_path, [[1, 2]], pd.DataFrame({"x": []})]:
        with pytest.raises(SympatryError):
            read_table(source)


def test_any_small_text_is_read_or_refused(read):
    pieces = [*',,,;\t\n\n\n" .-a1', "NA", "007", "1,5", "2.5", "TRUE", "ä", "1e999", "9" * 25, "\r", "Total", "sep=;"]

    @settings(max_examples=400)
    @given(st.lists(st.sampled_from(pieces), max_size=30).map("".join) | st.binary(max_size=20))
    def check(content):
        try:
            table = read(content)
            for name in table.columns:
                Columns(table).read(name)
        except SympatryError:
            pass

    check()


def test_any_numbers_come_back_as_written(read):
    @settings(max_examples=60)
    @given(
        st.lists(st.tuples(st.integers(-999, 99999), st.integers(0, 50)), min_size=1, max_size=5),
        st.sampled_from([",.", ";,", ";.", "\t,", "\t."]),
    )
    def check(rows, marks):
        frame = pd.DataFrame(rows, columns=["x", "n"]).assign(x=lambda table: table["x"] / 100)
        pd.testing.assert_frame_equal(read(frame.to_csv(index=False, sep=marks[0], decimal=marks[1])), frame)

    check()


@pytest.mark.parametrize("name", ["otters/otters.csv", "forest_france/forest_france.csv", "beetle/sites.csv"])
def test_real_tables_agree_with_pandas(shared, name):
    pd.testing.assert_frame_equal(read_table(shared / "data" / name), pd.read_csv(shared / "data" / name))
