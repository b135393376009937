"""Draws docs/images/speed.png from the tables of docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"


def read_rows():
    """(work, ratio, target) for each row."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    for line in page.partition("## Against scikit-learn's defaults")[0].splitlines():
        if not line.endswith(("| yes |", "| **no** |")):
            continue
        work, _, _, _, ratio, target, _ = (cell.strip() for cell in line.strip("|").split("|"))
        yield work.replace("`", ""), float(ratio.rstrip("x")), float(target.rstrip("x"))


def draw():
    works, ratios, targets = zip(*read_rows(), strict=True)
    figure, axes = plt.subplots(figsize=(11, 0.24 * len(works) + 1), layout="constrained")
    colours = ["C0" if r >= t else "C1" for r, t in zip(ratios, targets, strict=True)]
    axes.barh(works, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.plot(targets, works, "k|", markersize=11, label="Target (orange bars fall short)")
    axes.set(xscale="log", xlabel="Times faster than the fastest peer", ylim=(len(works), -1))
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100, 200], map(str, ticks))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=90)


if __name__ == "__main__":
    draw()
