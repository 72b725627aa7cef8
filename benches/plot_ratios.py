"""Plots the ratios in a JSON file that a benchmark wrote."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

_COLOR = "#2b6cb0"


def plot_cases(rows):
    """One bar for each case of a suite."""
    rows = sorted(rows, key=lambda row: row["ratio"])
    ax = Figure(figsize=(8, 1.3 + 0.22 * len(rows)), layout="constrained").subplots()
    for index, ratio in enumerate(row["ratio"] for row in rows):
        ax.barh(index, ratio - 1, left=1, height=0.7, color=_COLOR)
        position = max(ratio, 1), index
        ax.annotate(f"{ratio:.1f}x", position, (5, 0), textcoords="offset points", va="center", size=8)
    ax.set_yticks(range(len(rows)), [row["case_name"] for row in rows], size=8)
    ax.margins(x=0.1, y=0.01)
    return ax


def plot_groups(rows):
    """One point for each random case, in a row for each group of estimators."""
    groups = sorted({row["group"] for row in rows}, reverse=True)
    ax = Figure(figsize=(8, 1.5 + 0.35 * len(groups)), layout="constrained").subplots()
    ratios = np.array([row["ratio"] for row in rows])
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(rows))
    positions = np.array([groups.index(row["group"]) for row in rows]) + jitter
    is_bound = np.array([row["competitor"]["timed_out"] for row in rows])
    ax.plot(ratios[~is_bound], positions[~is_bound], "o", color=_COLOR, markersize=4, label="measured")
    label = "lower bound: the competitor timed out"
    ax.plot(ratios[is_bound], positions[is_bound], ">", color=_COLOR, fillstyle="none", label=label)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_yticks(range(len(groups)), groups, size=9)
    ax.figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return ax


def plot_ratios(report):
    rows = [row for row in report["results"] if row["ratio"] and not row["has_base_case"]]
    if not rows:
        raise SystemExit("The file has no case with a ratio against a competitor.")
    ax = plot_groups(rows) if rows[0]["group"] else plot_cases(rows)
    ax.set_xscale("log")
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_xlabel("Competitor's time over riata's")
    ax.spines[["top", "right"]].set_visible(False)
    return ax.figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="written by --json")
    parser.add_argument("image", type=Path, help="a .svg or .png file")
    arguments = parser.parse_args()
    plot_ratios(json.loads(arguments.report.read_text())).savefig(arguments.image, dpi=150)
