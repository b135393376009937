"""Draws docs/images/speed.png from the first table of docs/performance.md."""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"


def read_rows():
    """(work, ratio, target) for each row."""
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    table = list(takewhile(bool, dropwhile(lambda line: not line.startswith("|"), lines)))
    for line in table[2:]:
        work, _, _, _, ratio, target, _ = (cell.strip() for cell in line.strip("|").split("|"))
        yield work.replace("`", ""), float(ratio.rstrip("x")), float(target.rstrip("x"))


def draw():
    works, ratios, targets = zip(*read_rows(), strict=True)
    figure, axes = plt.subplots(figsize=(9, 0.26 * len(works) + 1), layout="constrained")
    colours = ["C0" if r >= t else "C1" for r, t in zip(ratios, targets, strict=True)]
    axes.barh(works, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.plot(targets, works, "k|", markersize=11, label="Target (orange bars fall short)")
    axes.set(xscale="log", xlabel="Times faster than the fastest peer", ylim=(len(works), -1))
    axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=90)


if __name__ == "__main__":
    draw()
