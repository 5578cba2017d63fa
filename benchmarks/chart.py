"""Draw the results of run.py: python chart.py results.json chart.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

COLOURS = {"64 MiB": "#1f4e79", "4 MiB": "#3d9bd1", "256 KiB": "#e69f00", "4 KiB": "#999999"}


def finish(axes, names, title):
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvspan(0.25, 1, color="#c0392b", alpha=0.07)
    axes.set_xlim(left=0.25)
    axes.grid(alpha=0.25)
    axes.set_title(title, loc="left")
    axes.set_xlabel("times as fast (left of 1, Strideway loses)")


def main(results_path, chart_path):
    results = json.loads(Path(results_path).read_text())
    figure = Figure(figsize=(13, 8), layout="constrained")
    left, right = figure.subplots(1, 2)

    calls = [
        row for row in results["calls"] if row["group"] in ("pairs", "special", "view", "tree")
    ]
    left.plot([row["speedup"] for row in calls], range(len(calls)), "o", color=COLOURS["64 MiB"])
    finish(left, [f"{row['case']}, vs {row['peer']}" for row in calls], "One call that shares")

    names = list(dict.fromkeys(row["case"] for row in results["copies"]))
    for size, colour in COLOURS.items():
        rows = [row for row in results["copies"] if row["size"] == size]
        ratios = [min(filter(None, (row["vs_frameworks"], row["vs_opencv"]))) for row in rows]
        right.plot(
            ratios,
            [names.index(row["case"]) for row in rows],
            "o",
            color=colour,
            label=size,
            alpha=0.8,
            markersize=5,
        )
    finish(right, names, "A copy, vs the best peer")
    figure.legend(loc="outside upper right", ncols=4)
    figure.savefig(chart_path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
