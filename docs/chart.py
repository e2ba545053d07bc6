"""Draw the README's chart from the everyday table in benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent
BLUE, RED = "#0072b2", "#d55e00"

rows = re.findall(r"(?m)^\| ([^|]+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", (DOCS / "benchmarks.md").read_text())
figure = Figure(figsize=(8, 6), layout="constrained")
axes = figure.subplots()
for place, (_, *texts) in enumerate(rows):
    worst, mean, best = map(float, texts)
    axes.plot([worst, best], [place, place], color=BLUE, linewidth=2)
    axes.plot([worst, max(worst, min(best, 1))], [place, place], color=RED, linewidth=2)
    axes.plot(mean, place, "o", color=BLUE if mean >= 1 else RED)
    axes.text(worst / 1.08, place, texts[0], ha="right", va="center", fontsize=8)
    axes.text(best * 1.08, place, texts[2], va="center", fontsize=8)
axes.axvline(1, color="grey", linewidth=1, zorder=0)
axes.set(xscale="log", xlim=(0.11, 600), ylim=(len(rows) - 0.5, -0.8))
axes.set_xlabel("Times as fast as scikit-learn: worst, geometric mean and best")
axes.set_xticks([0.5, 1, 2, 5, 10, 30, 100, 300], ["0.5", "1", "2", "5", "10", "30", "100", "300"])
axes.set_yticks(range(len(rows)), [row[0] for row in rows])
axes.minorticks_off()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "pictures" / "speed.png", dpi=100)
