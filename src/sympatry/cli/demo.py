"""`sympatry demo`."""

from contextlib import suppress
from pathlib import Path

from sympatry.cli.outputs import check_outputs
from sympatry.cli.terminal import announce, cautions_once


def _has_title(report: Path, title: str) -> bool:
    from markupsafe import escape

    with suppress(OSError):
        return f"<title>{escape(title)}</title>".encode() in report.read_bytes()
    return False


def demo(name: str = "peatland", /, *, out: Path = Path("sympatry-demo"), force: bool = False) -> None:
    """Run a study on simulated data and write its report.

    Parameters
    ----------
    name
        Which study.
    out
        The folder for report.html and the simulated tables.
    force
        Replace files there that this demo did not write.
    """
    from sympatry.demos import find_demo
    from sympatry.report import write_report
    from sympatry.report.spreadsheet import write_csv

    study, out = find_demo(name), out.expanduser()
    tables, report = study.simulate(), out / "report.html"
    files = {out / f"simulated_{kind}.csv": table for kind, table in tables.items()}
    check_outputs([report, *files], force or _has_title(report, study.title))
    with cautions_once() as show:
        show(f"{study.title}\n{study.introduction}")
        subject = study.analyse(tables, announce)
        conclusion = study.conclude(subject)
        write_report(subject, report, study.title, f"{study.introduction} {conclusion}".strip())
        for path, table in files.items():
            write_csv(table, path)
        show(f"\n{subject.summary()}\n\n{conclusion}".rstrip())
    print(f"Wrote the simulated tables and {report}. Open it in a browser.")
