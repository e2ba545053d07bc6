"""The GPU benchmark's own code, on a small scale, with NumPy in the card's place."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bench import gpu, measure


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_gpu_suite_reports_every_target(monkeypatch, capsys):
    monkeypatch.setattr(measure, "MOST_RUNS", 1)
    card = object.__new__(gpu.Card)
    card.put, card.name, card.device = np.asarray, "no card", SimpleNamespace(synchronize=lambda: None)
    card.pool = SimpleNamespace(free_all_blocks=lambda: None, total_bytes=lambda: 0)
    gpu.everything(card, shrink=2000)
    printed = capsys.readouterr().out
    assert printed.count("met:") + printed.count("MISSED:") >= 6 and not measure.disagreements
