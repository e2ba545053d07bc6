"""The benchmark's own code, on a small scale."""

import re
import sys

import numpy as np
import pytest
from cards import ON_STANDIN, needs_counts

from bench import measure
from bench.everyday import inputs
from bench.everyday import suite as everyday
from bench.gpu import card, model, peers, suite


@pytest.mark.gpu
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_gpu_suite_reports_every_target(monkeypatch, capsys):
    monkeypatch.setattr(card, "MOST_RUNS", 1)
    if ON_STANDIN:  # which only CuPy can use
        monkeypatch.setattr(peers, "find_spec", lambda name: None)
    suite.everything(shrink=4000)
    printed = capsys.readouterr().out
    assert printed.count("met:") + printed.count("MISSED:") >= 15 and not measure.disagreements


def test_the_everyday_suite_takes_a_users_files_and_puts_the_worst_first(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(everyday, "LOOP_SECONDS", 1e-4)
    monkeypatch.setattr(everyday, "SETTLING_SECONDS", 0)
    np.save(tmp_path / "mine.npy", np.random.default_rng(0).random((600, 16)))
    everyday.everyday(files=[tmp_path])
    worst = capsys.readouterr().out.partition("Worst first")[2]
    leads = [float(lead) for lead in re.findall(r"([\d.]+)x ", worst)]
    assert "mine.npy" in worst and len(leads) > 10 and leads == sorted(leads)


def test_a_seed_draws_the_everyday_shapes():
    first, again, other = ([case.name for case in inputs.fresh(seed, 5)] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.gpu
@needs_counts
def test_the_model_counts_at_least_one_reading_of_the_rows_for_each_pass(capsys):
    model.gpu_model([model.WORKLOADS[1]._replace(trial_rows=2048)])
    printed = capsys.readouterr().out
    assert "MODEL" in printed and 20 * 1.2 < float(re.search(r"([\d.]+) GB", printed)[1]) < 200
