"""Making and saving matplotlib figures, with no global style left behind and no text read as a formula."""

import io
import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from nicest.display.fonts import families_for, undrawable
from sgg.files import write_bytes

logger = logging.getLogger(__name__)

_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "nicest",
    "text.hinting": "no_hinting",  # quicker, and as wide as in a PDF
    "pdf.fonttype": 42,  # publishers refuse the default Type 3 fonts
}
_LONGEST_NAME = 24
_told_missing: set[str] = set()


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """Sizes are in inches. What is written on the figure meanwhile gets fonts that have its characters."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((width, height), dpi=130, layout="constrained")
        yield figure
        families = families_for(_writing(figure))
        for text in figure.findobj(Text):
            text.set_fontfamily(families)


def rendered(figure: Figure, form: str) -> bytes:
    if form != "svg":  # which keeps its text as text, for the viewer's fonts
        _tell_of_missing_fonts(figure)
    # On a photo, the default compression takes three times as long for a file of the same size.
    options: dict[str, Any] = {"pil_kwargs": {"compress_type": zlib.Z_RLE}} if form == "png" else {}
    if form == "pdf":
        options["metadata"] = {"CreationDate": None}  # so that one figure always gives the same bytes
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), ignoring_missing_glyphs():  # type: ignore[arg-type]
        figure.savefig(buffer, format=form, **options)
    return buffer.getvalue()


@contextmanager
def ignoring_missing_glyphs() -> Iterator[None]:
    """matplotlib warns of each character by itself. `rendered` tells of them all in one line."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save(figure: Figure, path: Path) -> None:
    write_bytes(path, rendered(figure, path.suffix[1:]))


def save_for_paper(figure: Figure, path: Path) -> None:
    """As the PNG at `path`, and as a PDF beside it."""
    for suffix in (".png", ".pdf"):
        save(figure, path.with_suffix(suffix))


def fitted(name: str) -> str:
    """A name that is cut short where it would crowd a figure."""
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"


def _writing(figure: Figure) -> str:
    return "".join(text.get_text() for text in figure.findobj(Text))


def _tell_of_missing_fonts(figure: Figure) -> None:
    """Only if no earlier figure lacked any of the same characters, so a folder of photos gives a few lines at most."""
    missing = undrawable(_writing(figure))
    if missing and _told_missing.isdisjoint(missing):
        logger.warning(
            "no installed font has %r, so figures show boxes in its place; install one that does, such as Noto Sans",
            missing[:12],
        )
    _told_missing.update(missing)
