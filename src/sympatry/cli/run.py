"""`sympatry run`."""

from pathlib import Path

from sympatry.cli.terminal import cautions_once


def run(study: Path, /, *, out: Path | None = None, force: bool = False) -> None:
    """Fit and compare the models of a study file, and write their tables, saved fits and one report.

    Parameters
    ----------
    study
        A TOML file that names the data, the models and the folds.
    out
        The folder for the results, in place of the one that the file names.
    force
        Replace earlier results.
    """
    from sympatry.cli.study.reading import read_study
    from sympatry.cli.study.running import run_study

    with cautions_once() as show:
        described = read_study(study.expanduser())
        report = run_study(described, out.expanduser() if out else described.out, force, show)
    print(f"Wrote the tables, the saved fits and {report}.")
