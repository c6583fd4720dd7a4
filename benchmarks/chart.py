"""Draws the comparison with the peers."""

from matplotlib.figure import Figure

_OURS, _THEIRS = "#4b50d9", "#a3a8b8"


def draw(file, columns):
    """`columns` has, under each title, the figure of each engine."""
    figure = Figure(figsize=(11, 3), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True)
    for panel, (title, figures) in zip(panels, columns.items(), strict=True):
        colours = [_OURS if name.startswith("Tenuto") else _THEIRS for name in figures]
        bars = panel.barh(list(figures), list(figures.values()), color=colours)
        panel.bar_label(bars, fmt=lambda n: f"{n:,.0f}" if n >= 100 else f"{n:.2g}", padding=3)
        panel.set(xticks=[], xmargin=0.35)
        panel.set_title(title, fontsize=10, loc="left")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.savefig(file, dpi=110)
