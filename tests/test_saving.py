"""Saved fits stay readable, and a failure while saving costs nothing that was there."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import sympatry as sy
from sympatry import loading
from sympatry.results.storage import FORMAT_VERSION, read

SAVED = sorted(Path(__file__).with_name("saved").glob("format_*/*.nc.gz"))
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits, owners and links")


def unzipped(saved, folder):
    (path := folder / saved.stem).write_bytes(gzip.decompress(saved.read_bytes()))
    return path


@pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")
@pytest.mark.parametrize("saved", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_file_gives_the_numbers_of_the_fit_that_wrote_it(saved, tmp_path):
    expected = json.loads(saved.with_suffix("").with_suffix(".json").read_text())
    result = sy.load(unzipped(saved, tmp_path))
    coefficients = result.coefficients()
    for column in ("response", "term"):
        assert coefficients[column].tolist() == expected[column]
    for column in ("estimate", "se"):
        assert coefficients[column].tolist() == pytest.approx(expected[column], rel=1e-6)
    np.testing.assert_allclose(result.predict(pd.DataFrame(expected["new"])), expected["predicted"], rtol=1e-4)


def test_every_kind_has_a_saved_file_of_this_format(tmp_path):
    current = [saved for saved in SAVED if saved.parent.name == f"format_{FORMAT_VERSION}"]
    assert {read(unzipped(saved, tmp_path)).kind for saved in current} == set(loading._RESTORERS)


@pytest.fixture(scope="module")
def fit():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "x"])
    return sy.SUR({"a": "a ~ x"}).fit(table)


def test_a_damaged_or_later_file_is_refused(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    spoilt = bytearray(whole)
    spoilt[whole.index(fit.table["x"].to_numpy().tobytes()) + 6] ^= 1
    for content in [b"", spoilt, *(whole[:length] for length in range(9, len(whole), len(whole) // 7))]:
        path.write_bytes(content)
        with pytest.raises(sy.SympatryError, match="damaged"):
            sy.load(path)
    for name, value, message in [("sympatry_format", 99, "Upgrade"), ("facts", "{}", "damaged")]:
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            file.attrs[name] = value
        with pytest.raises(sy.SympatryError, match=message):
            sy.load(path)


def test_a_formula_in_a_saved_file_is_never_run(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    with h5py.File(path, "r+") as file:
        facts = file.attrs["facts"]
        assert "a ~ x" in facts
        file.attrs["facts"] = facts.replace("a ~ x", f"a ~ I(open('{(tmp_path / 'ran').as_posix()}', 'w'))")
    with pytest.raises(sy.SympatryError, match="open"):
        sy.load(path)
    assert not (tmp_path / "ran").exists()


@posix
@pytest.mark.parametrize("method", ["save", "report"])
def test_running_out_of_room_leaves_the_earlier_file(fit, tmp_path, method):
    import resource

    getattr(fit, method)(path := tmp_path / "result")
    whole, before = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, before[1]))
    try:
        with pytest.raises(sy.SympatryError, match=r"Could not write.*unchanged"):
            getattr(fit, method)(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["result"], whole)


@posix
def test_a_read_only_folder_leaves_the_earlier_file(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.nc"))
        whole, user = path.read_bytes(), os.geteuid()
        os.chmod(folder, 0o555)
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            with pytest.raises(sy.SympatryError, match=r"Could not write.*denied"):
                fit.save(path)
        finally:
            os.seteuid(user)
        assert path.read_bytes() == whole


@posix
def test_a_kill_while_saving_leaves_the_earlier_file_and_the_next_save_tidies_up(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    script = """
import os, pathlib, sys, sympatry
def write_half(path, content):
    with open(path, "wb") as file:
        file.write(content[: len(content) // 2])
    os.kill(os.getpid(), 9)
result, pathlib.Path.write_bytes = sympatry.load(sys.argv[1]), write_half
result.save(sys.argv[1])
"""
    whole = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert (len(os.listdir(tmp_path)), path.read_bytes()) == (2, whole)
    fit.save(path)
    assert os.listdir(tmp_path) == ["fit.nc"]


@posix
def test_saving_keeps_links_and_permissions_and_replaces_only_files(fit, tmp_path):
    (real := tmp_path / "real.nc").touch(0o600)
    (link := tmp_path / "link.nc").symlink_to(real)
    fit.save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    pd.testing.assert_frame_equal(sy.load(real).coefficients(), fit.coefficients())
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(sy.SympatryError, match="not a file"):
        fit.save(pipe)
