import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from sampled_cases import CASES, SETTINGS, assert_same_draws, betas

import sympatry as sy
from sympatry.cli import main
from sympatry.engines.mcmc import checkpoints, runner, team, together

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")


@pytest.fixture
def interrupted(monkeypatch):
    """Runs a function again and again, with Ctrl-C just after every save, until it finishes."""
    save = checkpoints.Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    def run(function):
        with monkeypatch.context() as patch:
            patch.setattr(checkpoints.Checkpoint, "save", save_and_stop)
            for stops in range(100):
                try:
                    return function(), stops
                except KeyboardInterrupt:
                    pass
        pytest.fail("The run makes no progress.")

    return run


@pytest.mark.parametrize("case", CASES)
def test_a_run_that_is_stopped_or_extended_gives_the_draws_of_an_unbroken_one(case, tmp_path, interrupted):
    model, data = CASES[case]()
    draws = 60 if isinstance(data, sy.Survey) else 1100

    def sample(draws, name):
        return model.sample(data, draws=draws, checkpoint=tmp_path / name, **SETTINGS)

    unbroken = model.sample(data, draws=draws, **SETTINGS)
    resumed, stops = interrupted(lambda: sample(draws, "stopped"))
    assert stops >= 3
    assert_same_draws(resumed, unbroken)
    assert betas(sample(draws // 2 + 1, "extended")).shape[1] == draws // 2 + 1
    assert_same_draws(sample(draws, "extended"), unbroken)
    np.testing.assert_array_equal(betas(sample(10, "extended")), betas(unbroken)[:, :10])
    assert_same_draws(sample(draws, "extended"), unbroken)


@pytest.mark.slow
def test_a_checkpoint_is_good_in_another_process(tmp_path):
    script = """
import sys
from sampled_cases import CASES, SETTINGS
for name, case in CASES.items():
    model, data = case()
    model.sample(data, draws=26, checkpoint=f"{sys.argv[1]}/{name}", **SETTINGS)
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, tmp_path], check=True, cwd=os.path.dirname(__file__))
    for name, case in CASES.items():
        model, data = case()
        continued = model.sample(data, draws=40, checkpoint=tmp_path / name, **SETTINGS)
        assert_same_draws(continued, model.sample(data, draws=40, **SETTINGS))


def test_a_run_until_converged_keeps_its_seed_and_its_thinning(tmp_path, interrupted, monkeypatch):
    model, data = CASES["one response"]()
    monkeypatch.setattr(runner, "_MOST_KEPT", 2000)
    monkeypatch.setattr(runner, "MOST_ITERATIONS", 3000)
    monkeypatch.setattr("sympatry.engines.mcmc.diagnostics.LEAST_ESS", 50_000)
    resumed, _ = interrupted(lambda: model.sample(data, chains=2, jobs=1, checkpoint=tmp_path / "run"))
    assert resumed.thin > 1
    assert_same_draws(resumed, model.sample(data, chains=2, jobs=1, seed=resumed.run.seed))
    longer = model.sample(data, chains=2, jobs=1, draws=1500, checkpoint=tmp_path / "run").chains["beta"]
    assert longer.shape[1] == 1500
    np.testing.assert_array_equal(longer[:, : resumed.chains["beta"].shape[1]], resumed.chains["beta"])


def test_chains_that_fall_far_short_start_again_with_joint_trajectories(tmp_path, interrupted, monkeypatch):
    (model, data), moves, move = CASES["probit with a tree"](), [], together.Together.move
    monkeypatch.setattr(together.Together, "move", lambda *arguments: moves.append(move(*arguments)))
    monkeypatch.setattr(runner, "_FIRST_DRAWS", 100)
    monkeypatch.setattr(runner, "MOST_ITERATIONS", 75)
    monkeypatch.setattr("sympatry.engines.mcmc.diagnostics.LEAST_ESS", 2000)
    model.sample(data, draws=75, **SETTINGS)
    assert not moves
    whole = model.sample(data, **SETTINGS)
    assert len(moves) == 2 * (SETTINGS["warmup"] + 75)
    assert betas(whole).shape[1] == 75
    assert_same_draws(interrupted(lambda: model.sample(data, checkpoint=tmp_path / "run", **SETTINGS))[0], whole)


def test_a_finished_run_is_not_sampled_again_and_its_folds_and_file_leave_the_checkpoint_alone(tmp_path, monkeypatch):
    (model, data), path = CASES["one response"](), tmp_path / "run"
    first = model.sample(data, checkpoint=path, **SETTINGS)
    content = path.read_bytes()
    sy.cross_validate(first, folds=2)
    first.save(tmp_path / "fit.nc")
    monkeypatch.setattr(team, "_run", None)
    assert_same_draws(model.sample(data.astype(float), checkpoint=path, **SETTINGS), first)
    assert path.read_bytes() == content


def test_a_checkpoint_of_anything_else_is_refused_and_kept(tmp_path):
    (model, survey), path = CASES["probit with a tree"](), tmp_path / "run"
    settings = SETTINGS | {"draws": 1, "warmup": 1, "checkpoint": path}
    model.sample(survey, **settings)
    content, tables = path.read_bytes(), {"species": survey.species, "sites": survey.sites, "traits": survey.traits}
    flipped = survey.species.copy()
    flipped.iloc[7, 2] = 1 - flipped.iloc[7, 2]
    for other in [
        sy.read_survey(**tables | {"species": flipped}, tree=["genus"]),
        sy.read_survey(**tables | {"traits": survey.traits.assign(height=range(6))}, tree=["genus"]),
        sy.read_survey(**tables),
        survey.assign(x=survey.sites["x"] * 2),
    ]:
        with pytest.raises(sy.SympatryError, match="with other data"):
            model.sample(other, **settings)
    for name, value in {"seed": 4, "chains": 3, "warmup": 2}.items():
        with pytest.raises(sy.SympatryError, match=f"with {name}="):
            model.sample(survey, **settings | {name: value})
    with pytest.raises(sy.SympatryError, match="another model"):
        sy.Model(model.formula, "binomial", "logit", "~ height").sample(survey, **settings)
    assert path.read_bytes() == content

    spoilt = bytearray(content)
    spoilt[content.index(b"state_0.npy") + 165] ^= 1
    for wrong in (content[:-100], b"site,x\n", bytes(spoilt)):
        path.write_bytes(wrong)
        with pytest.raises(sy.SympatryError, match="not a checkpoint"):
            model.sample(survey, **settings)
        assert path.read_bytes() == wrong


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_opening_a_checkpoint_runs_no_code(tmp_path):
    (model, data), path = CASES["one response"](), tmp_path / "run.npz"
    model.sample(data, draws=1, checkpoint=path, **SETTINGS)
    arrays = dict(np.load(path))
    renamed = arrays["sympatry_checkpoint"].tobytes().replace(b'"sympatry.engines.mcmc.hierarchy"', b'"zipfile"')
    renamed = renamed.replace(b'"HierarchyChain"', f'"{zipfile.ZipFile.__name__}"'.encode())
    for change in (
        {"state_0": np.array([Trap(tmp_path / "ran")])},
        {"sympatry_checkpoint": np.frombuffer(renamed, "u1")},
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(sy.SympatryError, match="not a checkpoint"):
            model.sample(data, draws=1, checkpoint=path, **SETTINGS)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_the_command_line_continues_after_ctrl_c_and_after_a_kill(tmp_path):
    model, table = CASES["one response"]()
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    draws, saved = 1200, tmp_path / "out" / "checkpoint.npz"
    options = f"--family poisson --method mcmc --chains 1 --draws {draws} --out".split()
    arguments = ["fit", str(path), "--formula", model.formula, *options, str(saved.parent)]
    # Each stretch waits, so that the signal comes while the run is unfinished however fast the machine is.
    script = """
import signal, sys, time
from sympatry.cli import main
from sympatry.engines.mcmc.checkpoints import Checkpoint
signal.signal(signal.SIGINT, signal.default_int_handler)
save = Checkpoint.save
Checkpoint.save = lambda *arguments: (save(*arguments), print("saved", flush=True), time.sleep(60))
sys.exit(main())
"""
    for stop, status in (signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL):
        with subprocess.Popen(
            [sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:
            assert process.stdout.readline() == "saved\n"
            process.send_signal(stop)
            message = process.communicate()[1]
        assert process.returncode == status
        assert "Traceback" not in message and ("again" in message) == (stop == signal.SIGINT)
    assert main(arguments) == 0
    resumed = sy.load(saved.with_name("fit.nc"))
    assert_same_draws(resumed, model.sample(path, chains=1, draws=draws, seed=resumed.run.seed))

    other = [word.replace("x + ", "") for word in arguments]
    for name in ("coefficients.csv", "fit.nc", "report.html"):
        saved.with_name(name).unlink()
    assert main(other) == 2
    assert main([*other, "--force"]) == 0


def test_a_study_extends_its_sampled_models(tmp_path, monkeypatch):
    model, table = CASES["one response"]()
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    text = f'[data]\ntable = "rows.csv"\n[models.m]\nformula = "{model.formula}"\nfamily = "poisson"\nmethod = "mcmc"\n'
    expected = model.sample(path, draws=40, seed=0)
    for draws in (20, 40):
        (tmp_path / "study.toml").write_text(f"{text}draws = {draws}\n")
        assert main(["run", str(tmp_path / "study.toml"), "--force"]) == 0
        monkeypatch.setattr("sympatry.engines.mcmc.hierarchy.HierarchyChain.warm", None)  # it may not start again
    assert_same_draws(sy.load(tmp_path / "study-results/models/m/fit.nc"), expected)
