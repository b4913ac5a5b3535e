"""The chart of speed against budget."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# In the order of the readers. They differ in line or marker too, for those who see few colours.
_STYLES: list[dict[str, Any]] = [
    {"color": "#0072b2", "linewidth": 2.6, "marker": "o", "zorder": 3},
    {"color": "#56b4e9", "linewidth": 1.8, "marker": "o", "markerfacecolor": "white"},
    {"color": "#d55e00", "marker": "s"},
    {"color": "#e69f00", "marker": "^"},
    {"color": "#009e73", "marker": "D"},
    {"color": "#555555", "linestyle": "--"},
    {"color": "#555555", "linestyle": ":"},
]


def draw(curves: dict[str, dict[float, dict[str, float]]], path: Path) -> None:
    """`curves` has GB/s by title, by the budget's share of the size, and by reader."""
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for panel, (title, speeds) in zip(panels, curves.items(), strict=True):
        percents = [100 * share for share in speeds]
        for name, style in zip(next(iter(speeds.values())), _STYLES, strict=True):
            values = [each[name] for each in speeds.values()]
            panel.plot(percents, values, label=name, markersize=4, **style)
        panel.set(title=title, xlabel="Budget, in % of the model's size")
        panel.set_yscale("log", base=2)
        panel.yaxis.set_major_formatter("{x:g}")
        panel.grid(color="#e5e5e5")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("GB/s, one thread reading every byte")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "memx"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
