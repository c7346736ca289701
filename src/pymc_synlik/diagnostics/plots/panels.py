"""A grid of titled panels on any ArviZ backend, drawn on with plain arrays."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_PANELS = 60
GREY = "#8a8a8a"


class Panels:
    """Arrays have the panels on their first axis. Each of `series` gets a legend entry."""

    def __init__(
        self,
        titles: Sequence[str],
        backend: str | None,
        series: Sequence[str] = (),
        columns: int | None = None,
        height: float = 2.6,
        width: float = 3.3,
    ) -> None:
        from arviz_base import rc_context
        from arviz_plots import PlotCollection

        check_panel_count(len(titles))
        self._series, self._count = list(series), len(titles)
        columns = min(columns or (4 if len(titles) <= 24 else 6), len(titles))
        rows = -(-len(titles) // columns)
        size = (max(width * columns, 4.8) + (1.7 if series else 0), max(height * rows, 3.2))
        coords = {"panel": range(len(titles)), "series": self._series or [""]}
        base = xr.Dataset(
            {"value": (("panel", "series"), np.zeros((len(titles), len(series) or 1)))}, coords
        )
        with rc_context({"plot.max_subplots": MOST_PANELS}):
            self.collection: PlotCollection = PlotCollection.wrap(
                base,
                cols=["panel"],
                col_wrap=columns,
                backend=backend,
                figure_kwargs={
                    "figsize": tuple(round(100 * x) for x in size),
                    "figsize_units": "dots",
                },
                aes={"color": ["series"]},
            )
        for i, title in enumerate(titles):
            self._on(i, "labelled_title", text=as_text(title, self.collection.backend))
        if self.collection.backend == "matplotlib":
            for axes in self.collection.viz["figure"].item().axes:
                axes.locator_params(axis="x", nbins=5)  # More would overlap in a small panel.

    def line(self, x: ArrayLike, y: ArrayLike, series: str | None = None, **style: Any) -> None:
        self._draw("line_xy", "plot_axis", {"x": x, "y": y}, series, style)

    def points(self, x: ArrayLike, y: ArrayLike, series: str | None = None, **style: Any) -> None:
        self._draw("scatter_xy", "plot_axis", {"x": x, "y": y}, series, style)

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, series: str | None = None
    ) -> None:
        parts = {"x": x, "y_bottom": low, "y_top": high}
        self._draw("fill_between_y", "kwarg", parts, series, {"alpha": 0.25})

    def rule(
        self, at: ArrayLike, series: str | None = None, vertical: bool = True, **style: Any
    ) -> None:
        data = xr.Dataset({"value": ("panel", np.broadcast_to(at, self._count))})
        self._map("vline" if vertical else "hline", data, series, style)

    def histogram(self, samples: Sequence[np.ndarray], series: str | None = None) -> None:
        """Filled steps, which show clusters and counts as they are."""
        xs, ys = [], []
        for sample in samples:
            density, edges = np.histogram(
                sample, 40, tuple(np.quantile(sample, [0.001, 0.999])), density=True
            )
            xs.append(edges.repeat(2))
            ys.append(np.pad(density.repeat(2), 1))
        self.band(xs, 0, ys, series)
        self.line(xs, ys, series, width=1)
        for i in range(self._count):
            self._on(i, "remove_axis", axis="y")

    def ticks(self, labels: Sequence[str]) -> None:
        names = [as_text(label, self.collection.backend) for label in labels]
        for i in range(self._count):
            self._on(
                i,
                "set_xticks",
                values=list(range(len(names))),
                labels=names,
                rotation=90 if len(names) > 4 else 0,
            )

    def finish(
        self, x: str | Sequence[str] = "", y: str = "", legend: str = ""
    ) -> "PlotCollection":
        for i, label in enumerate([x] * self._count if isinstance(x, str) else x):
            self._on(i, "labelled_x", text=as_text(label, self.collection.backend))
            self._on(i, "labelled_y", text=y)
        if self.collection.backend == "matplotlib":
            self.collection.viz["figure"].item().set_layout_engine("constrained")
        if self._series:
            self.collection.add_legend("series", title=legend)
        return self.collection

    def _draw(self, visual: str, dim: str, parts: dict, series: str | None, style: dict) -> None:
        arrays = np.broadcast_arrays(*map(np.asarray, parts.values()), np.empty((self._count, 1)))
        data = xr.Dataset(
            {"value": ((dim, "panel", "point"), np.array(arrays[:-1], float))}, {dim: list(parts)}
        )
        self._map(visual, data, series, style)

    def _map(self, visual: str, data: xr.Dataset, series: str | None, style: dict) -> None:
        from arviz_plots import visuals

        options = (
            {"ignore_aes": "all", "color": GREY}
            if series is None
            else {"coords": {"series": series}}
        )
        label = f"{visual}_{len(self.collection.viz.children)}"
        data = data.assign_coords(panel=range(self._count))
        self.collection.map(getattr(visuals, visual), label, data=data, **options | style)

    def _on(self, i: int, visual: str, **options: Any) -> None:
        from arviz_plots import visuals

        getattr(visuals, visual)(None, self.collection.get_target("value", {"panel": i}), **options)


def check_panel_count(count: int) -> None:
    if not 0 < count <= MOST_PANELS:
        raise ValueError(
            f"The plot would have {count} panels, and takes 1 to {MOST_PANELS}. "
            "Choose some with statistics= or parameters=."
        )


def as_text(text: str, backend: str) -> str:
    """A user's name, made safe from the backend's markup."""
    if backend == "matplotlib":
        return text.replace("$", r"\$")
    if backend == "plotly":
        return escape(text, quote=False).replace("$", "&#36;")
    return text.replace("$$", "$\u200b$")


def chosen(available: Sequence[str], wanted: str | Sequence[str] | None, what: str) -> list[str]:
    """The labels that the user asked for, where a variable's name means all its elements."""
    if wanted is None:
        return [str(label) for label in available]
    found = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if not (matches := [str(x) for x in available if name in (x, x.partition("[")[0])]):
            raise ValueError(
                f"{what} holds {name!r}. Expected some of {list(map(str, available))}."
            )
        found += matches
    return found
