"""`sympatry run`."""

from pathlib import Path

from sympatry.cli.terminal import cautions_once


def run(study: Path, /, *, out: Path | None = None, force: bool = False, scheduler: str | None = None) -> None:
    """Fit and compare the models of a study file, and write their tables, saved fits and one report.

    Parameters
    ----------
    study
        A TOML file that names the data, the models and the folds.
    out
        The folder for the results, in place of the one that the file names.
    force
        Replace earlier results.
    scheduler
        The address of a Dask scheduler on which to run the chains and folds.
    """
    from sympatry.cli.study.reading import read_study
    from sympatry.cli.study.running import run_study
    from sympatry.parallel import cluster

    with cautions_once() as show, cluster(scheduler):
        described = read_study(study.expanduser())
        report = run_study(described, out.expanduser() if out else described.out, force, show)
    print(f"Wrote the tables, the saved fits and {report}.")
