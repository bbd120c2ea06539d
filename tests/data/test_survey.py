import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sympatry.data import read_survey
from sympatry.errors import SympatryError, SympatryWarning

SPECIES = "site,Carex rostrata,Pinus,Betula\n007,0,2,1\nNA,3,,0\n12,1,0,0\n"
SITES = "site,pH,mire\n12,6,2\n007,4,10\nNA,,10\n"
TRAITS = "species,height,form\nPinus,25,1\nBetula,18,1\ncarex_rostrata,0.5,2\n"


@pytest.fixture
def read(tmp_path):
    def read(species=SPECIES, sites=SITES, traits=TRAITS, **options):
        texts = {"species": species, "sites": sites, "traits": traits}
        paths = {name: tmp_path / f"{name}.csv" for name, text in texts.items() if text is not None}
        for name, path in paths.items():
            path.write_text(texts[name], encoding="utf-8")
        return read_survey(**paths, **options)

    return read


def numbered(text):
    """As R's write.csv saves a table."""
    return "".join(f'"{i or ""}",{line}\n' for i, line in enumerate(text.splitlines()))


def ids_last(text):
    return "".join("{2},{0}\n".format(*line.partition(",")) for line in text.splitlines())


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"species": numbered(SPECIES), "sites": numbered(SITES), "traits": numbered(TRAITS)},
        {"species": SPECIES.removeprefix("site"), "traits": TRAITS.removeprefix("species")},
        {"species": ids_last(SPECIES)},
        {"sites": ids_last(SITES), "traits": ids_last(TRAITS.replace("carex_", "Carex "))},
        {"species": ids_last(SPECIES), "sites": ids_last(SITES), "id": "site"},
    ],
)
def test_tables_are_joined_by_name(read, tables):
    survey = read(**tables)
    np.testing.assert_array_equal(survey.species, [[0, 2, 1], [3, np.nan, 0], [1, 0, 0]])
    assert survey.species.index.tolist() == survey.sites.index.tolist() == ["007", "NA", "12"]
    assert survey.sites["site"].tolist() == ["007", "NA", "12"]
    np.testing.assert_array_equal(survey.sites["pH"], [4, np.nan, 6])
    assert survey.traits["height"].to_dict() == {"Carex rostrata": 0.5, "Pinus": 25, "Betula": 18}


def test_frames_are_joined_whatever_the_type_of_their_ids():
    species = pd.DataFrame({5: [1, 0], "b": [True, False]}, index=pd.Index([2.0, 1.0], name="plot"))
    sites = pd.DataFrame({"plot": ["1", "2"], "x": [10, 20]})
    before = species.copy(), sites.copy()
    survey = read_survey(species, sites)
    assert survey.sites["x"].to_dict() == {"2": 20, "1": 10}
    assert survey.species.to_dict("list") == {"5": [1, 0], "b": [1, 0]}
    pd.testing.assert_frame_equal(species, before[0])
    pd.testing.assert_frame_equal(sites, before[1])


def test_a_survey_can_be_read_from_its_own_tables(read):
    survey = read()
    again = read_survey(survey.species, survey.sites, survey.traits)
    for name in ["species", "sites", "traits"]:
        pd.testing.assert_frame_equal(getattr(again, name), getattr(survey, name))


def test_ids_that_look_like_decimals_stay_apart(read):
    survey = read("plot,a\n1.1,1\n1.10,2\n", "plot,x\n1.10,20\n1.1,10\n", None)
    assert survey.sites["x"].to_dict() == {"1.1": 10, "1.10": 20}


def test_either_table_can_stand_alone(read):
    assert read(sites=None, traits=None).sites.to_dict("list") == {"site": ["007", "NA", "12"]}
    plots = read(None, "plot,y\n1,5\n2,7\n", None)
    assert plots.species.shape == (2, 0)
    assert plots.sites["plot"].to_dict() == {"1": 1, "2": 2}


def test_categorical_reaches_sites_and_traits(read):
    survey = read(categorical=["mire", "form"])
    assert list(survey.sites["mire"].cat.categories) == ["2", "10"]
    assert survey.traits["form"].tolist() == ["2", "1", "1"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"sites": SITES.replace("007", "0077")}, "Only in the species table: '007'.*Is '007' the same as '0077'"),
        ({"sites": SITES + "13,5,2\n"}, "Only in the site table: '13'"),
        ({"traits": TRAITS.replace("Pinus", "Pinnus")}, "Is 'Pinus' the same as 'Pinnus'"),
        ({"species": SPECIES + "12,0,0,0\n"}, "repeated.*'12'"),
        ({"species": SPECIES + ",4,2,1\n"}, "missing.*'4'"),
        ({"species": SPECIES + "Total,4,2,1\n"}, "totals"),
        ({"species": SPECIES.replace("Betula", "Total")}, "'Total'.*totals"),
        ({"species": SPECIES.replace("Betula", "Pinus")}, "more than one column for 'Pinus'"),
        ({"species": SPECIES.replace("Betula", "")}, "no name"),
        ({"species": SPECIES.replace("0,2,1", "0,+,1")}, r"'Pinus'.*'\+' for site '007'"),
        ({"species": SPECIES.replace("0,2,1", "0,inf,1")}, "'Pinus' is infinite at site '007'"),
        ({"species": "a,b\n0.5,1\n1.5,2\n", "sites": None, "traits": None}, "measurements"),
        ({"id": "sight"}, "Did you mean 'site'"),
        ({"categorical": "myre"}, "Did you mean 'mire'"),
        ({"tree": "tree.nwk"}, "tree.nwk"),
        ({"species": None}, "needs a species table"),
    ],
)
def test_what_cannot_be_joined_safely_is_refused(read, tables, message):
    with pytest.raises(SympatryError, match=message):
        read(**tables)


def test_presence_keeps_unobserved_cells(read):
    np.testing.assert_array_equal(read().presence().species, [[0, 1, 1], [1, np.nan, 0], [1, 0, 0]])


def test_removing_sites_says_which(read):
    survey = read()
    with pytest.warns(SympatryWarning, match="Removed 1 of 3 sites with no value of 'pH': 'NA'"):
        assert survey.drop_missing("pH").species.index.tolist() == ["007", "12"]
    with pytest.warns(SympatryWarning, match="'12'"):
        assert survey.subset((survey.sites["mire"] == 10)[::-1]).sites.index.tolist() == ["007", "NA"]
    assert len(survey.sites) == 3


@pytest.mark.filterwarnings("error")
def test_take_is_quiet(read):
    taken = read().take([2, 0])
    assert taken.species["Pinus"].tolist() == [0, 2]
    assert taken.sites["pH"].tolist() == [6, 4]


def test_removing_species_says_which_and_keeps_traits_aligned(read):
    survey = read()
    for choice in [["Betula", "Pinus"], [False, True, True], survey.traits["height"] > 1]:
        with pytest.warns(SympatryWarning, match="Removed 1 of 3 species: 'Carex rostrata'"):
            assert survey.keep_species(choice).traits["height"].tolist() == [25, 18]
    with pytest.warns(SympatryWarning, match="Lumped"):
        counts = survey.keep_species(min_occurrences=2, lump_as="rare")
        presences = survey.presence().keep_species(min_occurrences=2, lump_as="rare")
    np.testing.assert_array_equal(counts.species, [[0, 3], [3, np.nan], [1, 0]])
    np.testing.assert_array_equal(presences.species["rare"], [1, np.nan, 0])
    assert counts.traits.index.tolist() == ["Carex rostrata", "rare"]


def test_assign_matches_by_id(read):
    survey = read().assign(a=pd.Series({12: 3, "NA": 2, "007": 1}), b=lambda sites: sites["a"] * 2, c=[7, 8, 9])
    assert survey.sites[["a", "b", "c"]].to_numpy().tolist() == [[1, 2, 7], [2, 4, 8], [3, 6, 9]]


@pytest.mark.parametrize(
    "change",
    [
        lambda survey: survey.subset([True]),
        lambda survey: survey.subset([0, 1, 1]),
        lambda survey: survey.subset([False] * 3),
        lambda survey: survey.assign(a=pd.Series([1, 2, 3])),
        lambda survey: survey.assign(a=[1, 2]),
        lambda survey: survey.keep_species(["Pinnus"]),
        lambda survey: survey.keep_species(min_occurrences=9),
        lambda survey: survey.keep_species("Pinus", lump_as="Pinus"),
        lambda survey: survey.drop_missing("ph"),
    ],
)
def test_impossible_changes_are_refused(read, change):
    with pytest.raises(SympatryError):
        change(read())


CELLS = st.sampled_from([0, 1, 2, 1.0, 2.5, "1", "a", "A", "b", "", "NA", None, np.inf, True])
FRAMES = st.builds(
    lambda rows, headers: pd.DataFrame([row[: len(headers)] for row in rows], columns=headers),
    st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=3),
    st.lists(st.sampled_from(["site", "a", "b", "", 1]), max_size=3),
)


@settings(max_examples=300)
@given(FRAMES, st.none() | FRAMES, st.none() | FRAMES)
def test_any_small_frames_are_joined_or_refused(species, sites, traits):
    with contextlib.suppress(SympatryError):
        survey = read_survey(species, sites, traits)
        assert len(survey.species) == len(species)
        assert survey.species.index.equals(survey.sites.index)


@pytest.mark.parametrize("name", ["fungi", "beetle", "kelpforest"])
def test_real_surveys_agree_with_pandas(shared, name):
    paths = [shared / "data" / name / f"{table}.csv" for table in ["species", "sites", "traits"]]
    survey = read_survey(*paths)
    species, sites, _ = (pd.read_csv(path, index_col=0) for path in paths)
    pd.testing.assert_frame_equal(survey.species, species.astype(float))
    pd.testing.assert_frame_equal(survey.sites.iloc[:, 1:], sites.loc[species.index])
