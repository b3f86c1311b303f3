"""Charts as matplotlib figures."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_ttt.charts.chart import Chart, line_colours

_COLUMNS = 3


def plot_charts(charts: Mapping[str, Chart], title: str = "") -> Figure:
    rows = max(1, -(-len(charts) // _COLUMNS))
    figure = Figure((4 * _COLUMNS, 0.4 + 2.9 * rows), layout="constrained")
    for number, (name, chart) in enumerate(charts.items(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, number, xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set_title(f"{name}\n{chart.note}".strip(), fontsize=9, parse_math=False)
        _draw_chart(axes, chart)
    figure.suptitle(title, parse_math=False)
    return figure


def _draw_chart(axes: Axes, chart: Chart) -> None:
    drawn = [
        axes.stairs(y, x, fill=True, alpha=0.5, color=colour)
        if len(x) > len(y)
        else axes.plot(x, y, ".-", color=colour)[0]
        for (x, y), colour in zip(chart.lines.values(), line_colours(chart.lines), strict=False)
    ]
    for text in axes.legend(drawn, chart.lines, fontsize=8).get_texts():
        text.set_parse_math(False)
    if chart.ticks:
        axes.set_xticks(range(len(chart.ticks)), chart.ticks, fontsize=8)
    elif chart.is_reversed or chart.is_logarithmic:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if chart.is_logarithmic:
        axes.set_yscale("symlog", linthresh=1)
        axes.set_ylim(bottom=0)
    axes.xaxis.set_inverted(chart.is_reversed)
