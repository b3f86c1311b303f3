"""The context paper's figures as one picture."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_ttt.context.sweep import ContextSweep
from napari_ttt.evaluation.context_charts import context_charts

_COLUMNS = 3
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00")


def plot_context(sweeps: Mapping[str, ContextSweep], labels: Sequence[np.ndarray | None]) -> Figure:
    charts = context_charts(sweeps, labels)
    rows = max(1, -(-len(charts) // _COLUMNS))
    figure = Figure((4 * _COLUMNS, 0.4 + 2.9 * rows), layout="constrained")
    for number, (title, chart) in enumerate(charts.items(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, number, xlabel=chart.x_label, ylabel=chart.y_label)
        lines = [
            axes.plot(*line, ".-", color=colour)[0]
            for line, colour in zip(chart.lines.values(), _COLOURS, strict=False)
        ]
        for text in (axes.set_title(title, fontsize=10), *axes.legend(lines, chart.lines, fontsize=8).get_texts()):
            text.set_parse_math(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if chart.x_label == "Changes":
            axes.set_yscale("symlog", linthresh=1)
            axes.set_ylim(bottom=0)
        else:
            axes.invert_xaxis()  # as in the paper, context shrinks to the right
    shares = ", ".join(f"{name} {sweep.stability.consistent_share:.1%}" for name, sweep in sweeps.items())
    first = next(iter(sweeps.values()))
    title = f"{len(first.patches):,} patches with a {first.borders.fill} border. Consistent: {shares}"
    figure.suptitle(title, parse_math=False)
    return figure
