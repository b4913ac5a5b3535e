"""The chart of tokens a second against budget."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# They differ in line or marker too, for those who see few colours.
_STYLES: dict[str, dict[str, Any]] = {
    "memx, capsule": {"color": "#0072b2", "linewidth": 2.6, "marker": "o", "zorder": 3},
    "memx, safetensors": {"color": "#56b4e9", "marker": "o", "markerfacecolor": "white"},
    "plain RAM": {"color": "#555555", "linestyle": "--"},
    "mmap, best case": {"color": "#d55e00", "marker": "s"},
    "mmap, cold": {"color": "#cc79a7", "marker": "v"},
    "accelerate": {"color": "#009e73", "marker": "D"},
    "memopro": {"color": "#e69f00", "marker": "^"},
}


def draw(title: str, speeds: dict[float, dict[str, float]], path: Path) -> None:
    """`speeds` has tokens a second by the budget's share of the size, and by contender."""
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    panel = figure.subplots()
    for name, style in _STYLES.items():
        points = [(100 * share, each[name]) for share, each in speeds.items() if name in each]
        if points:
            label = "plain RAM, which needs 100%" if name == "plain RAM" else name
            panel.plot(*zip(*points, strict=True), label=label, markersize=4, **style)
    panel.set(title=title, xlabel="Budget, in % of the model's size", ylabel="Tokens a second")
    panel.set(xlim=(0, None), ylim=(0, None))
    panel.grid(color="#e5e5e5")
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "memx"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
