"""The style that all figures share, and their files."""

import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from chimpbench.files import write_atomically
from chimpbench.study.csv_io import write_csv

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
PNG_DOTS_PER_INCH = 300
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # otherwise every tick label is measured to position each title
    "font.size": 9,
    "svg.hashsalt": "0",
    "svg.fonttype": "none",  # the reader's own fonts then cover any script
    "pdf.fonttype": 42,  # journals reject Type 3
}


@dataclass(frozen=True)
class RenderedFigure:
    """A figure as SVG and PDF, and optionally as PNG."""

    svg: bytes
    pdf: bytes
    png: bytes = b""

    def export_files(self) -> dict[str, bytes]:
        """Return the contents of the figure's files, by suffix."""
        return {suffix: contents for suffix, contents in vars(self).items() if contents}


def render_figure(
    plot: Callable[[], Figure | None], synthetic: bool, has_png: bool = False
) -> RenderedFigure | None:
    """Call `plot` with the shared style, and render its figure, if any. `synthetic` adds a notice."""
    svg = io.BytesIO()
    pdf = io.BytesIO()
    png = io.BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = plot()
        if figure is None:
            return None
        if synthetic:
            figure.suptitle("synthetic data", x=0.995, ha="right", fontsize=8, color="grey")
        # With a layout engine, even "none", savefig draws the figure twice.
        if layout_engine := figure.get_layout_engine():
            layout_engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        if has_png:
            figure.savefig(png, format="png", dpi=PNG_DOTS_PER_INCH)
    return RenderedFigure(svg.getvalue(), pdf.getvalue(), png.getvalue())


def save_files(directory: Path, files: Mapping[str, bytes | pd.DataFrame]) -> None:
    """Write `files`, which are by name, into `directory`. A DataFrame is written as CSV."""
    for name, contents in files.items():
        if isinstance(contents, pd.DataFrame):
            write_csv(directory / name, contents)
        else:
            with write_atomically(directory / name) as partial_path:
                partial_path.write_bytes(contents)
