"""What the benchmarks share. Import it before NumPy: it holds every library, and R, to one thread."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"

HERE = Path(__file__).resolve().parent
DATA = HERE.parents[1] / "shared" / "data"


def cpu_seconds(function, repeats=5, warm=True):
    """The last result and the median CPU time, after one call to `warm` up imports and compiled code."""
    result, times = function() if warm else None, []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return result, statistics.median(times)


def has_r(package):
    """Whether Rscript is on the PATH and has this package. Says so if not."""
    found = shutil.which("Rscript") and not (
        subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True, check=False).returncode
    )
    if not found:
        print(f"R's {package} is not installed, so it is left out.", flush=True)
    return bool(found)


def run_r(script, *arguments, limit=None):
    """Run a script in peers/, and return the JSON that it writes to the path given as its last argument.

    DataFrames are passed as CSV files. Doubles that it writes to that path plus ".draws" come back as "draws".
    A run that takes more than `limit` CPU seconds is stopped, and gives None.
    """
    import numpy as np

    with tempfile.TemporaryDirectory() as folder:
        words, answer = [], Path(folder, "answer.json")
        for number, argument in enumerate(arguments):
            if hasattr(argument, "to_csv"):
                argument.to_csv(path := Path(folder, f"{number}.csv"), index=False)
                argument = path
            words.append(str(argument))
        command = ["Rscript", HERE / "peers" / script, *words, answer]
        done = subprocess.run(
            ["prlimit", f"--cpu={limit}", *command] if limit else command, capture_output=True, text=True
        )
        if limit and done.returncode == -signal.SIGKILL:
            return None
        if done.returncode:
            raise RuntimeError(f"{script} failed:\n{done.stderr}")
        draws = Path(f"{answer}.draws")
        return json.loads(answer.read_text()) | ({"draws": np.fromfile(draws)} if draws.exists() else {})


def kept(name, compute):
    """A peer's answer. With PEER_ANSWERS set to a folder, it is saved there and not computed again."""
    import numpy as np

    if "PEER_ANSWERS" not in os.environ:
        return compute()
    path = Path(os.environ["PEER_ANSWERS"], f"{name}.json")
    if not path.exists():
        path.write_text(json.dumps(compute(), default=np.ndarray.tolist))
    return json.loads(path.read_text())


def show(rows):
    """Print dictionaries as one Markdown table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))

    def text(value):
        return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") if isinstance(value, float) else str(value)

    lines = [columns, ["---"] * len(columns), *([text(row.get(name, "")) for name in columns] for row in rows)]
    print("\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)
