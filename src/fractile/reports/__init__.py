"""Plots of what a run learned, as Matplotlib figures. `fractile report` and `fractile watch` draw the same ones."""

from fractile.errors import import_extra

import_extra("matplotlib", "report", "Drawing")

from fractile.reports.plots.figures import plot_calibration, plot_curves, plot_distributions, plot_fractions  # noqa: E402

__all__ = ["plot_calibration", "plot_curves", "plot_distributions", "plot_fractions"]
