"""The GPU benchmark's own code, on a small scale."""

import sys

import pytest
from cards import ON_STANDIN

from bench import measure
from bench.gpu import peers, suite


@pytest.mark.gpu
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_gpu_suite_reports_every_target(monkeypatch, capsys):
    monkeypatch.setattr(measure, "MOST_RUNS", 1)
    if ON_STANDIN:  # which only CuPy can use
        monkeypatch.setattr(peers, "find_spec", lambda name: None)
    suite.everything(shrink=4000)
    printed = capsys.readouterr().out
    assert printed.count("met:") + printed.count("MISSED:") >= 6 and not measure.disagreements
