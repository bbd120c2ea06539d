"""A real Dask scheduler with two worker processes, on this machine's loopback."""

import os
import socket
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from sampled_cases import CASES, SETTINGS, assert_same_draws

import sympatry as sy
from sympatry.cli import main
from sympatry.engines.mcmc import shared, team
from sympatry.parallel import cluster
from sympatry.results import predictor

pytestmark = [
    pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning"),
]


class Watcher(SchedulerPlugin):
    """Notes which workers finish tasks, and can kill the worker that is given a certain one."""

    def __init__(self):
        self.workers, self.processes, self.countdown, self.killed = [], {}, None, threading.Event()

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *_, **details):
        if (start, finish) == ("processing", "memory"):
            self.workers.append(details["worker"])
        if finish == "processing" and self.countdown is not None:
            self.countdown -= 1
            if not self.countdown:
                psutil.Process(self.processes[self.scheduler.tasks[key].processing_on.address]).kill()
                self.killed.set()


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        local.scheduler.add_plugin(watcher := Watcher())
        watcher.start(local.scheduler)
        yield local.scheduler_address, watcher


def test_a_cluster_gives_the_results_of_this_machine(scheduler, monkeypatch, tmp_path):
    """One test, so that the workers start once."""
    address, watcher = scheduler
    monkeypatch.setitem(team.WORTH_SHARING, False, 0)
    monkeypatch.setattr(team, "_SECONDS_A_STRETCH", 0)
    settings, local = SETTINGS | {"draws": 100, "chains": 3}, {}

    def on_cluster(function, least):
        watcher.workers.clear()
        with cluster(address):
            answer = function()
        assert len(watcher.workers) >= least
        return answer

    def chains(name):
        model, data = CASES[name]()
        local[name] = model.sample(data, **settings)
        assert_same_draws(on_cluster(lambda: model.sample(data, **settings | {"jobs": None}), 3), local[name])

    def folds(result):
        expected = sy.cross_validate(result, folds=4, jobs=1).predictions()
        pd.testing.assert_frame_equal(on_cluster(lambda: sy.cross_validate(result, folds=4), 4).predictions(), expected)

    for name in CASES:
        chains(name)
    posterior = local["probit with a tree"]
    with monkeypatch.context() as patch:
        patch.setattr(predictor, "_CHUNK_CELLS", 54)
        predicted = on_cluster(lambda: posterior.predict(type="observation", interval=0.5), 2)
        pd.testing.assert_frame_equal(predicted, posterior.predict(type="observation", interval=0.5))

    pd.testing.assert_frame_equal(on_cluster(lambda: posterior.test("x"), 2).by_species, posterior.test("x").by_species)

    for work, doomed in (lambda: chains("probit with a tree"), 8), (lambda: folds(local["one response"]), 2):
        with Client(address) as client:
            client.wait_for_workers(2, timeout=60)
            watcher.processes = client.run(os.getpid)
        watcher.killed.clear()
        watcher.countdown = doomed
        work()
        assert watcher.killed.is_set()

    with Client(address) as client:  # a lone worker must get the work too
        client.wait_for_workers(2, timeout=60)
        client.retire_workers([next(iter(client.nthreads()))], close_workers=True)
        assert len(client.nthreads()) == 1
    model, table = CASES["one response"]()
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    options = f"--family poisson --method mcmc --chains 3 --draws 100 --warmup 60 --seed 3 --scheduler {address}"
    watcher.workers.clear()
    assert main(["fit", str(path), "--formula", model.formula, "--out", str(tmp_path), *options.split()]) == 0
    assert watcher.workers
    assert_same_draws(on_cluster(lambda: sy.load(tmp_path / "fit.nc"), 0), model.sample(path, **settings))


def test_the_groundwork_does_not_travel_with_each_stretch():
    groundwork = {"table": np.zeros(10**6)}
    sender = shared.Shared(groundwork)
    state = sender.dumps({"table": groundwork["table"], "own": np.arange(3)})
    chain = (receiver := shared.Shared.unpack(sender.parcel)).loads(state)
    assert len(state) < 1000
    assert chain["table"].shape == (10**6,)
    assert sender.loads(receiver.dumps(chain))["table"] is groundwork["table"]


def test_a_scheduler_that_does_not_answer_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("sympatry.parallel._SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sy.SympatryError, match="Cannot reach"), cluster(f"127.0.0.1:{unused.getsockname()[1]}"):
            pass
