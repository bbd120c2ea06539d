"""The same survey from every kind of file and in every layout."""

import datetime
import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse

import sympatry as sy
from sympatry.data.columns import Columns

R = Path(__file__).with_name("from_r")
IDS, NAMES = ["007", "Pää", "NA"], ["Carex rostrata", "ミズゴケ"]
Y = np.array([[0, 5], [2, 0], [np.nan, 1]])
SPECIES = pd.DataFrame(Y, pd.Index(IDS, name="site"), NAMES).reset_index()
SITES = pd.DataFrame(
    {"site": IDS, "pH": [4.5, np.nan, 6], "burnt": [True, False, True], "state": ["wet", "None", "dry"]}
).assign(day=pd.to_datetime(["2021-06-01", "2021-06-01", "2021-07-23"]))
TRAITS = pd.DataFrame({"species": NAMES, "height": [0.6, 0.05]})
LONG = SPECIES.melt("site", var_name="species", value_name="cover")


def assert_species(survey):
    assert (survey.species.index.tolist(), survey.species.columns.tolist()) == (IDS, NAMES)
    np.testing.assert_array_equal(survey.species, Y)
    survey.species.iloc[0, 0] = Y[0, 0]  # and it can be edited


def levels(table, name):
    factor = Columns(table).factor(name)
    return factor.names, factor.codes.tolist()


def by_polars(table, path):
    frame = pl.from_pandas(table)
    return frame.with_columns(pl.col(pl.String).cast(pl.Categorical))


WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path, index=False),
    "t.tsv.gz": lambda table, path: table.to_csv(path, index=False, sep="\t", decimal=","),
    "t.xlsx": lambda table, path: table.to_excel(path, index=False),
    "offset.XLSX": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1, engine="openpyxl"),
    "t.parquet": lambda table, path: table.convert_dtypes().to_parquet(path),
    "indexed.parquet": lambda table, path: table.set_index(table.columns[0]).to_parquet(path),
    "polars.parquet": lambda table, path: by_polars(table, path).write_parquet(path),
    "polars": by_polars,
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_survey_is_the_same_from_every_format(tmp_path, form):
    paths = [tmp_path / f"{number}{form}" for number in range(3)]
    made = [WRITERS[form](table, path) for table, path in zip([SPECIES, SITES[::-1], TRAITS], paths, strict=True)]
    survey = sy.read_survey(*(paths if made[0] is None else made))
    assert_species(survey)
    np.testing.assert_array_equal(Columns(survey.sites).read("pH"), [4.5, np.nan, 6])
    np.testing.assert_array_equal(Columns(survey.sites).read("burnt"), [1, 0, 1])
    assert levels(survey.sites, "state") == (["None", "dry", "wet"], [2, 0, 1])
    assert levels(survey.sites, "day") == (["2021-06-01", "2021-07-23"], [0, 0, 1])
    assert survey.traits["height"].tolist() == [0.6, 0.05]


def test_sheets_are_chosen_by_name_and_never_by_guess(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "survey #2.xlsx") as writer:
        pd.DataFrame({"Read me": ["Cover in per cent"]}).to_excel(writer, sheet_name="About", index=False)
        SITES.to_excel(writer, sheet_name="Ympäristö", index=False)
        SPECIES.to_excel(writer, sheet_name="Species", index=False)
    for sites in (f"{book}#Ympäristö", sy.File(book, sheet="ympäristö"), sy.read_table(book, sheet="Ympäristö")):
        assert_species(survey := sy.read_survey(book, sites))
        assert survey.sites["state"].tolist() == SITES["state"].tolist()
    with pytest.raises(sy.SympatryError, match="sheets 'Ympäristö', 'Species'"):
        sy.read_table(book)
    with pytest.raises(sy.SympatryError, match="Did you mean 'Species'"):
        sy.read_table(book, sheet="Specis")


def test_a_workbook_keeps_what_its_cells_mean(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    rows = [
        ["Mires of 2021"],
        [],
        ["mire", "x", "when"],
        ["A", 1.234, datetime.date(2021, 6, 1)],
        [None, 5, "1.6.2021"],
    ]
    for row in rows:
        sheet.append(row)
    sheet.merge_cells("A4:A5")
    book.save(tmp_path / "book.xlsx")
    table = sy.read_table(tmp_path / "book.xlsx")
    assert (table["mire"].tolist(), table["x"].tolist()) == (["A", "A"], [1.234, 5])
    assert levels(table, "when") == (["2021-06-01"], [0, 0])


def test_files_that_r_wrote():
    whole = R / "survey.RData"
    survey = sy.read_survey(whole, whole, whole, whole)
    assert survey.traits["height"].tolist() == [0.6, 0.05]
    newick = sy.read_survey(whole, tree="(Pinus:4,(Carex_rostrata:1,ミズゴケ:1):3);").tree
    np.testing.assert_allclose([survey.tree.own, newick.own], 0.25)
    for each in survey, sy.read_survey(f"{R}/list.rds#Y", R / "sites.rds"):
        assert_species(each)
        for name, values in {"pH": [4.5, np.nan, 6], "year": [2020, 2021, np.nan], "burnt": [1, 0, np.nan]}.items():
            np.testing.assert_array_equal(Columns(each.sites).read(name), values)
        assert levels(each.sites, "state") == (["wet", "dry"], [0, 1, 0])
        assert levels(each.sites, "note") == (["None", "a"], [1, -1, 0])
        assert levels(each.sites, "day") == (["2021-06-01", "2021-07-23"], [0, -1, 1])
    with pytest.raises(sy.SympatryError, match="objects 'Y', 'X'"):
        sy.read_table(R / "list.rds")
    with pytest.raises(sy.SympatryError, match="'tree' is not a data frame"):
        sy.read_table(whole, sheet="tree")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.rds"])
def test_a_damaged_file_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS.get(name, lambda *_: path.write_bytes(gzip.decompress((R / "sites.rds").read_bytes())))(SITES, path)
    content = path.read_bytes()
    for length in range(5, len(content) - 8, len(content) // 15):
        path.write_bytes(content[:length])
        with pytest.raises(sy.SympatryError, match="Cannot read"):
            sy.read_table(path)


NATIONAL = {
    "cp1252": [
        "näyteala;käsittely;pH\nHyytiälä;ojitettu;4,5\nJyväskylä;räme;5\n",
        "lokal;miljö;höjd\nVäxjö;lövskog;4,5\nUmeå;våtmark;5\n",
        "sítio;vegetação;precipitação\nPará;várzea;4,5\nGoiás;cerrado;5\n",
    ],
    "cp932": ["調査地;植生;標高\n北海道;ブナ林;4,5\n京都;スギの人工林;5\n"],
}


@pytest.mark.parametrize(("legacy", "text"), [(name, text) for name, texts in NATIONAL.items() for text in texts])
def test_names_survive_the_encodings_that_excel_writes(tmp_path, legacy, text):
    header, *rows = (line.split(";") for line in text.splitlines())
    for encoding in (legacy, "utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "t.csv").write_text(text, encoding)
        table = sy.read_table(tmp_path / "t.csv")
        assert table.columns.tolist() == header
        assert table.to_numpy().tolist() == [[*rows[0][:2], 4.5], [*rows[1][:2], 5]]


def test_options_settle_what_a_file_leaves_in_doubt(tmp_path):
    (path := tmp_path / "t.csv").write_text("site;Šťovík\nŘíp;1,234\nb;5\n", "cp1250")
    for decimal, value in (",", 1.234), (".", 1234):
        survey = sy.read_survey(path, encoding="cp1250", decimal=decimal)
        assert survey.species.to_dict() == {"Šťovík": {"Říp": value, "b": 5}}
    path.write_text('x,y\n1.234,"1,5"\n5,2\n')
    assert sy.read_table(path, decimal=",").to_dict("list") == {"x": [1234, 5], "y": [1.5, 2]}
    path.write_bytes(b"a,b\n1,2\n\xe4,3\n")
    for options, message in ({"encoding": "utf-8"}, "line 3"), ({"encoding": "x"}, "no enc"), ({"sheet": "a"}, "only"):
        with pytest.raises(sy.SympatryError, match=message):
            sy.read_table(path, **options)


@pytest.mark.parametrize(
    "cells",
    [
        ["1 234,5", "12"],
        ["1\xa0234,5", "12"],
        ["1.234,5", "12"],
        ["1,234.5", "12"],
        ["1'234.5", "12"],
        ["\uff11\uff12\uff13\uff14\uff0e\uff15", "\uff11\uff12"],
    ],
)
def test_thousands_are_read_where_they_are_certain(tmp_path, cells):
    (tmp_path / "t.csv").write_text(f"a;x\na;{cells[0]}\nb;{cells[1]}\n", "utf-8")
    assert sy.read_table(tmp_path / "t.csv")["x"].tolist() == [1234.5, 12]


@pytest.mark.parametrize("cells", [["(0.2)", "(3)", "1.5"], ["2-", "3-", "1"], [*["<0.1"] * 5, "0.2", "0.3", "4"]])
def test_numbers_in_disguise_never_become_levels(cells):
    with pytest.raises(sy.SympatryError, match="should hold numbers"):
        Columns(pd.DataFrame({"x": cells})).read("x")


@pytest.mark.parametrize(
    "dates",
    [
        ["23.7.2021", "1.8.2021"],
        ["2021/7/23", "2021/8/1"],
        ["2021年7月23日", "2021年8月1日"],
        ["23 July 2021", "1-Aug-2021"],
        ["Jul 23, 2021", "2021-08-01T00:00:00"],
    ],
)
def test_dates_are_the_same_levels_in_any_spelling(dates):
    factor = Columns(pd.DataFrame({"day": dates})).read("day")
    assert (factor.labels, factor.codes.tolist()) == (["2021-07-23", "2021-08-01"], [0, 1])


@pytest.mark.parametrize("dates", [["23/07/2021", "01/08/2021"], ["9/23/2021", "10/1/2021"], ["2021-07-23", "unknown"]])
def test_dates_that_depend_on_other_rows_are_in_order_and_the_same_in_any_subset(dates):
    table = pd.DataFrame({"day": dates})
    assert levels(table[::-1], "day") == (dates, [1, 0])
    assert Columns(table[1:]).factor("day").codes_among(dates).tolist() == [1]


def test_yes_and_no_are_the_same_in_any_case():
    columns = Columns(pd.DataFrame({"grazed": ["Yes", "no", "YES", "Yes", "No", "no"], "allele": ["t", "T"] * 3}))
    assert levels(columns.table, "grazed") == (["no", "Yes"], [1, 0, 1, 1, 0, 0])
    assert columns.numbers("grazed").tolist() == [1, 0, 1, 1, 0, 0]
    assert columns.factor("grazed").codes_among(["NO", "YES"]).tolist() == [1, 0, 1, 1, 0, 0]
    with pytest.raises(sy.SympatryError, match="differ only by case"):
        columns.read("allele")


def test_yes_and_no_are_a_response_and_other_words_are_never_missing():
    table = pd.DataFrame({"used": ["Yes", "no", "NO", "NA", "yes", "no"], "code": ["007", "NA", "None"] * 2})
    assert sy.Model("used ~ 1", "binomial").fit(table).predict().iloc[0, 0] == pytest.approx(2 / 5)
    assert sy.Selection("used ~ 1").fit(table.drop(3)).coefficients()["estimate"].iloc[0] == pytest.approx(
        np.log(2 / 3)
    )
    assert Columns(table).missing("used").tolist() == [False, False, False, True, False, False]
    assert not Columns(table).missing("code").any()


@pytest.mark.filterwarnings("error:Glyph")
def test_a_plot_borrows_the_letters_that_its_font_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr("sympatry.plots.fonts.FALLBACKS", ["STIXGeneral"])  # matplotlib ships it, and it has の
    table = pd.DataFrame({"y": [1, 3, 2, 5], "の": [1, 2, 3, 4]})
    sy.Model("y ~ の").fit(table).plot.coefficients(ax=(figure := Figure()).subplots())
    figure.savefig(tmp_path / "plot.png")
    assert any("の" in text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize("largest", [9, 99_999])
@pytest.mark.parametrize("odd", ["3", "12", "", "NA", "0.5", "-1", "x", '"1"', "12345678", "9876543210"])
def test_a_wide_table_of_counts_is_read_as_pandas_reads_it(tmp_path, monkeypatch, odd, largest):
    monkeypatch.setattr("sympatry.data.counts._TILE", 500)
    table = pd.DataFrame((largest ** np.random.default_rng(0).uniform(-0.5, 1, (30, 40))).astype(int).astype(str))
    table.iloc[20, 33] = odd
    text = table.add_prefix("sp").rename("s{}".format).to_csv(index_label="site").replace('"""', '"')
    (path := tmp_path / "t.csv").write_text(text + "\n")
    pd.testing.assert_frame_equal(sy.read_table(path), expected := pd.read_csv(path))
    if odd != "x":
        np.testing.assert_array_equal(sy.read_survey(path).species, expected.iloc[:, 1:])


@pytest.mark.parametrize("cell", ["1", "10"])
def test_a_wide_table_of_counts_keeps_its_checks(tmp_path, cell):
    def read(*ends):
        rows = [f"s{i}{f',{cell}' * 20}{end}" for i, end in enumerate([",1,1"] * 3 + [*ends])]
        (tmp_path / "t.csv").write_text("\n".join(["site" + "".join(f",sp{j}" for j in range(22)), *rows]))
        return sy.read_table(tmp_path / "t.csv")

    assert read(",1,007").iloc[-1, -1] == "007"
    with pytest.raises(sy.SympatryError, match="line 5"):
        read(",1", ",1,1,1")


TURNED = SPECIES.set_index("site").T
SPARSE_LONG = LONG[LONG["cover"] != 0]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TURNED.rename_axis("Laji").reset_index(), {}),
        (TURNED.rename_axis("").reset_index(), {"sites": SITES}),
        (TURNED.rename_axis("name").reset_index(), {"traits": TRAITS}),
        (TURNED.rename_axis("name").reset_index(), {"species_in_rows": True}),
        (LONG, {}),
        (LONG[["cover", "species", "site"]].assign(observer="AK"), {}),
        (LONG.set_axis(["ruta", "växt", "täckning"], axis=1), {}),
        (SPARSE_LONG, {"sites": SITES, "traits": pd.concat([TRAITS, pd.DataFrame({"species": ["Pinus"]})])}),
        (LONG.set_axis(["a", "b", "c"], axis=1).assign(d=1), {"long": ["a", "b", "c"]}),
        (LONG.dropna(), {"unlisted": np.nan}),
        (SPECIES.iloc[:, [1, 2, 0]], {"sites": SITES.iloc[:, ::-1]}),
    ],
)
def test_a_species_table_is_the_same_in_every_layout(tmp_path, table, options):
    table.to_csv(tmp_path / "t.csv", index=False)
    assert_species(sy.read_survey(table, **options))
    assert_species(sy.read_survey(tmp_path / "t.csv", **options))


def test_numbered_sites_and_species_are_not_turned():
    table = pd.DataFrame({"site": [1, 2, 3], 1: [5, 0, 0], 2: [7, 0, 1], 3: [0, 0, 2]})
    assert sy.read_survey(table, pd.DataFrame({"site": [1, 2, 3]})).species.loc["1"].tolist() == [5, 7, 0]


def test_a_list_of_records_is_a_table_of_presences():
    records = pd.DataFrame({"site": ["Pää", "007", "Pää", "Pää"], "species": ["a", "b", "b", "b"]})
    survey = sy.read_survey(records, SITES, unlisted=0)
    assert survey.species.to_dict("index") == {"007": {"a": 0, "b": 1}, "Pää": {"a": 1, "b": 1}, "NA": {"a": 0, "b": 0}}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat([LONG, LONG[:1]]), "'Carex rostrata' more than once at '007'"),
        (LONG.dropna(), "lists its zeros"),
        (SPARSE_LONG[SPARSE_LONG["site"] != "NA"], "no row for the sites 'NA'"),
        (LONG.assign(species=["A b", "a b", "A b", "c", "c", "c"]), "differ only by case"),
        (LONG.replace("Pää", "Pöö"), "Only in the species table: 'Pöö'"),
        (pd.DataFrame({"site": ["a", "a", "b"], "sp1": [1, "x", 0], "sp2": 1}), "Ids are repeated"),
    ],
)
def test_a_doubtful_long_table_is_refused(table, message):
    with pytest.raises(sy.SympatryError, match=message):
        sy.read_survey(table, SITES)


def test_sparse_matrices_take_the_names_of_the_other_tables():
    frame = pd.DataFrame(Y, IDS, NAMES).astype(pd.SparseDtype(float, 0))
    for matrix in (sparse.csr_array(Y), sparse.coo_matrix(Y), Y, frame):
        assert_species(sy.read_survey(matrix, SITES, TRAITS))
    assert sy.read_survey(sparse.csr_array(Y)).species.columns.tolist() == ["sp1", "sp2"]
    with pytest.raises(sy.SympatryError, match="2 rows and the site table has 3"):
        sy.read_survey(sparse.csr_array(Y.T), SITES)
