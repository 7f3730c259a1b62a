"""Curves as inline SVG that follows the page's text colour, so one drawing serves light and dark."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping

from greenflag.runs.curves import Curve, thinned

# Each has a contrast of 3 to 1 or more on white and on near-black.
COLOURS = ("#2f7fd8", "#d9660f", "#1a9a6c", "#c95aa5", "#8b72e0", "#a08a00", "#de4b4b")
DASHES = ("solid", "dashed", "dotted")
STRETCHES = 250
_INK = "#010203"


def line_style(index: int) -> tuple[str, str]:
    return COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]


def chart(lines: Mapping[int, Curve], salt: str) -> str:
    """`lines` has a curve for each run's index. The drawing holds numbers only: names are the page's job."""
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    style = {
        "svg.fonttype": "none",
        "svg.hashsalt": salt,
        "font.size": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-3, 5),
        "grid.alpha": 0.15,
        **dict.fromkeys(
            ("axes.edgecolor", "axes.labelcolor", "grid.color", "xtick.color", "ytick.color"), _INK
        ),
    }
    with matplotlib.style.context(["default", style]):
        figure = Figure(figsize=(4.2, 2.7), layout="constrained")
        axes = figure.add_subplot(xlabel="step")
        for index, curve in lines.items():
            colour, dashes = line_style(index)
            steps, values = zip(*thinned(curve, STRETCHES), strict=True)
            marker = "o" if len(curve) <= 30 else ""
            axes.plot(
                steps, values, color=colour, linestyle=dashes, linewidth=1.5, marker=marker, markersize=3
            )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if axes.get_xlim()[1] > 20_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        drawing = io.StringIO()
        figure.savefig(drawing, format="svg", transparent=True)
    svg = drawing.getvalue()
    svg = svg[svg.index("<svg") :].replace(_INK, "currentColor")
    # Inline, its style sheet and its group names would be the whole page's, and it needs no namespaces.
    unwanted = r'<metadata>.*?</metadata>|<style.*?</style>|(?<=<g) id="[^"]*"| xmlns(:\w+)?="[^"]*"'
    svg = re.sub(unwanted, "", svg, flags=re.DOTALL)
    return re.sub(r"font-family:[^;\"]*", "font-family: sans-serif", svg)
