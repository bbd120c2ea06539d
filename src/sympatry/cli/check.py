"""`sympatry check`."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from sympatry.cli.reading import Reading, column_names
from sympatry.cli.terminal import typed
from sympatry.errors import SympatryError, SympatryWarning

if TYPE_CHECKING:
    from sympatry.data.inspection import Findings

_TREES = (".nwk", ".newick", ".tre", ".tree", ".phy")
# In this order, since species_traits.csv holds traits and site_species.csv holds species.
_HINTS = {
    "traits": ("trait",),
    "tree": ("tree.", "phylo"),
    "neighbours": ("neighbo", "edges", "adjacen"),
    "species": ("species",),
    "sites": ("site", "env"),
}


def check(
    *files: Path,
    sites: Path | None = None,
    traits: Path | None = None,
    tree: Path | None = None,
    neighbours: Path | None = None,
    id: str | None = None,
    categorical: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    reading: Reading | None = None,
) -> int:
    """Describe a survey as it is read, and list its problems. Exits with status 2 if there are any.

    Parameters
    ----------
    files
        The species table, then any of the sites, traits and tree; or one table; or a study file.
    sites
        The site table, if its name and place do not say so.
    traits
        The trait table.
    tree
        The phylogeny.
    neighbours
        An edge list, a matrix or polygons.
    id
        The column of site ids, if it is not the first.
    categorical
        Columns of numbers that are levels of a factor.
    """
    from sympatry.data.inspection import Findings

    named = {"sites": sites, "traits": traits, "tree": tree, "neighbours": neighbours}
    given, findings = {role: path for role, path in named.items() if path is not None}, Findings()
    if not files and not given:
        raise SympatryError("Name the files to check, as in: sympatry check species.csv sites.csv")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SympatryWarning)
        if len(files) == 1 and not given and files[0].suffix.lower() == ".toml":
            _check_study(files[0], findings)
        else:
            options = {"id": None if id is None else typed(id), "categorical": column_names(categorical)}
            _check_files(_roles(list(files), given), options, reading or Reading(), findings)
    findings.notes += [str(warning.message) for warning in caught]
    for title, items in ("Notes", findings.notes), ("Problems", findings.problems):
        findings.lines += ["", title, *(f"- {item}" for item in dict.fromkeys(items))] if items else []
    print("\n".join(findings.lines + ["", "No problems found."] * (not findings.problems)).strip())
    return 2 if findings.problems else 0


def _roles(files: list[Path], given: dict[str, Path]) -> dict[str, Path]:
    """By their names if those tell, as after a shell's *.csv, and else by their order."""
    roles, unnamed = dict(given), []
    for path in files:
        name = path.name.lower().rpartition("#")[2]
        hinted = next((role for role, hints in _HINTS.items() if any(hint in name for hint in hints)), None)
        role = "tree" if path.suffix.lower() in _TREES else hinted
        if role is None or role in roles:
            unnamed.append(path)
        else:
            roles[role] = path
    vacant = [role for role in ("species", "sites", "traits", "tree") if role not in roles]
    if len(unnamed) > len(vacant):
        raise SympatryError(f"There are too many files for one survey: {str(unnamed[-1])!r} has no part in it.")
    if len(unnamed) == 1 and "neighbours" in roles and "sites" in vacant:
        vacant = ["sites"]
    return roles | dict(zip(vacant, unnamed, strict=False))


def _check_study(path: Path, findings: "Findings") -> None:
    from sympatry.cli.study.reading import read_study
    from sympatry.data.survey import Survey

    try:
        study = read_study(path.expanduser())
        findings.lines.append(f"Study {study.title!r}, with the models {', '.join(study.models)}")
        data = study.read_data()
    except SympatryError as error:
        findings.problems.append(str(error))
        return
    if isinstance(data, Survey):
        findings.add_survey(data)
    else:
        findings.add_columns(data, "row", f"A table of {len(data):,} rows")


def _check_files(roles: dict[str, Path], options: dict[str, Any], reading: Reading, findings: "Findings") -> None:
    from sympatry.data.sources import with_options
    from sympatry.data.survey import read_survey
    from sympatry.data.tables import load_table, with_categories

    alone = len(roles) == 1 and not roles.keys() & {"tree", "neighbours"}
    # A lone table that is not a species table is that of a model of one response, a SUR or a selection function.
    single = alone and "species" not in roles.get("species", Path()).name.lower()
    findings.lines += [] if single else [*(f"{role}: {path}" for role, path in roles.items()), ""]
    paths: dict[str, Any] = dict(roles)
    try:
        survey = read_survey(**paths, **options, **reading.of_files(), **reading.of_species())
        if not single or (survey.species.shape[1] > 1 and not (survey.species < 0).any(axis=None)):
            findings.add_survey(survey)
            return
    except SympatryError as error:
        if not single:
            findings.problems.append(str(error))
        elif "species" in roles and not str(error).startswith("Cannot read"):
            findings.notes.append(f"It is read as a plain table, since it cannot be a species table. {error}")
    # The survey stops at its first problem, so each table is also looked at on its own.
    for role in (role for role in roles if single or role in ("sites", "traits")):
        try:
            table = load_table(with_options(roles[role], **reading.of_files()), options["categorical"], role)
            with suppress(SympatryError):
                table = with_categories(table, [name for name in options["categorical"] if name in table])
            findings.add_columns(table, "row", f"{roles[role]}: a table of {len(table):,} rows")
        except SympatryError as error:
            findings.problems.append(str(error))
