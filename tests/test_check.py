from pathlib import Path

import pandas as pd
import pytest

import sympatry as sy
from sympatry.cli import main

FILES = {
    "species.csv": "site,Carex,Pinus,Viola\na,1,0,0\nb,4,,0\nc,0,0,0\nd,2,7,0\n",
    "sites.csv": "site,pH,depth,state\na,4.5,1,wet\nb,5,-999,dry\nc,,3,wet\nd,6,2,dry\n",
    "traits.csv": "species,height\nCarex,0.5\nPinus,20\nViola,0.1\n",
    "tree.nwk": "((Carex:1,Viola:1):1,Pinus:2);",
}


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    return lambda *arguments: (main(["check", *arguments]), "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    "arguments",
    [
        list(FILES),
        sorted(FILES),
        ["species.csv", "--sites", "sites.csv", "--traits", "traits.csv", "--tree", "tree.nwk"],
    ],
)
def test_a_sound_survey_is_described(check, arguments):
    status, printed = check(*arguments)
    assert status == 0
    for expected in [
        "4 sites and 3 species",
        "counts from 0 to 7; 64% zero, 1 unobserved",
        "numbers from 4.5 to 6, 3 distinct; 1 missing",
        "2 levels: 'dry', 'wet'",
        "'pH' has no value for site 'c'",
        "'depth' has -999",
        "never occur (1): 'Viola'",
        "Sites with no species (1): 'c'",
        "numbers from 0.1 to 20",
        "Tree: has all 3 species",
        "No problems found",
    ]:
        assert expected in printed


def test_all_the_problems_are_listed_at_once(check):
    Path("sites.csv").write_text("site,pH,state\na,4.5,wet\nb,acid,Wet\nc,5,wet\nx,6,dry\n")
    Path("traits.csv").write_text('species,mass\nCarex,"1,234"\nPinus,20\nViola,1\n')
    status, printed = check(*FILES)
    assert status == 2
    for expected in ["Only in the site table: 'x'", "'acid'", "'Wet' and 'wet'", "'1,234'"]:
        assert expected in printed.partition("Problems")[2]


def test_one_table_a_study_and_a_missing_file(check):
    Path("rows.csv").write_text("y,g\n1.5,a\n2,a\n3,b\n")
    Path("study.toml").write_text('[data]\ntable = "rows.csv"\n[models.m]\nformula = "y ~ g"\n')
    for name in ("rows.csv", "study.toml"):
        status, printed = check(name)
        assert (status, "table of 3 rows" in printed, "2 levels" in printed) == (0, True, True)
    for arguments in [("absent.csv",), ("species.csv", "absent.csv"), ()]:
        assert check(*arguments)[0] == 2


def test_reading_options_reach_every_command(check):
    rows = [f"p{i};{name};{i % 3},{i + 1:03}" for i in range(1, 9, 3) for name in ("Šťovík", "Říha")]
    Path("long.csv").write_text("\n".join(["a;b;c;d", *(f"{row};x" for row in rows)]), "cp1250")
    options = ["--encoding", "cp1250", "--decimal", ",", "--long", "a,b,c"]
    assert "3 sites and 2 species: 'Šťovík', 'Říha'" in check("long.csv", *options)[1]
    assert main(["fit", "long.csv", "--formula", "~ 1", "--family", "gaussian", "--out", "out", *options]) == 0
    observed = sy.load("out/fit.nc").observed()
    pd.testing.assert_series_equal(observed["Říha"], pd.Series([1.002, 1.005, 1.008], observed.index, name="Říha"))
    Path("new.csv").write_text("a;z\nŘíp;1\nb;2\n", "cp1250")
    assert main(["predict", "out/fit.nc", "new.csv", "--out", "p.csv", *options[:4]]) == 0
    assert pd.read_csv("p.csv")["a"].tolist() == ["Říp", "b"]
    Path("study.toml").write_text(
        '[data]\nspecies = "long.csv"\nencoding = "cp1250"\ndecimal = ","\nlong = ["a", "b", "c"]\n'
        '[models.m]\nformula = "~ 1"\nfamily = "gaussian"\n'
    )
    assert "measurements from 1.002 to 1.008" in check("study.toml")[1]
