"""A report is a list of sections, which become one offline page with its figures and tables beside it.

    section = Section("The strip")
    section.add_paragraph(f"{format_percent(fraction)} of the starts fail.")
    with section.add_figure("strip", "The failing starts.") as ax:
        plot.strip(intervals, ax=ax)
    section.add_table("intervals", "The failing intervals.", intervals)
    write_page("report", "Heavy ball", [section])

A section holds only text and bytes, so it can be made in another process. All text is plain, never markup.
"""

import base64
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.figure
import matplotlib.style
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg

from momentumscan.reports.formatting import format_identifier
from momentumscan.reports.html import tables
from momentumscan.reports.html.output_directory import PAGE_NAME, write_files
from momentumscan.reports.palette import SERIES

DPI = 200  # of the PNG, and of the meshes inside the PDF and the SVG
STYLE: dict[str, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(SERIES)})",
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "hatch.linewidth": 0.6,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "momentumscan",  # the same figure gives the same file
}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 3}},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}


@dataclass(frozen=True)
class Text:
    text: str
    kind: str  # paragraph, warning or code


@dataclass(frozen=True)
class Facts:
    facts: Mapping[str, str]
    kind = "facts"


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    files: Mapping[str, bytes]  # by suffix
    size: tuple[float, float]
    kind = "figure"


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    files: Mapping[str, bytes]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]
    kind = "table"


@dataclass
class Section:
    """A heading and its content blocks, in the order in which they were added."""

    title: str
    blocks: list[Text | Facts | Figure | Table] = field(default_factory=list)

    def add_paragraph(self, *sentences: str) -> None:

        if text := " ".join(filter(None, sentences)):
            self.blocks.append(Text(text, "paragraph"))

    def add_warning(self, *sentences: str) -> None:
        self.blocks.append(Text(" ".join(filter(None, sentences)), "warning"))

    def add_code(self, text: str) -> None:
        self.blocks.append(Text(text, "code"))

    def add_facts(self, facts: Mapping[str, Any]) -> None:
        self.blocks.append(Facts({name: str(value) for name, value in facts.items()}))

    @contextmanager
    def add_figure(self, name: str, caption: str, *, size: tuple[float, float] = (5.0, 4.0)) -> Iterator[Any]:
        """Yield the axes of a new figure, and save it at the end of the block.

        `name` is the stem of its files, and `size` is in inches. Figures up to 5 inches wide are shown in pairs on a
        wide screen, and are legible on a phone.
        """
        with matplotlib.style.context(["default", STYLE]):
            figure = matplotlib.figure.Figure(size, DPI, layout="constrained")
            yield figure.subplots()
            self.blocks.append(Figure(name, caption, _render_figure(figure), size))

    def add_table(
        self,
        name: str,
        caption: str,
        frame: pd.DataFrame,
        *,
        formats: tables.Formats | None = None,
        max_rows: int = 40,
        by: str | None = None,
    ) -> None:
        """Add a table, without its index. `formats` has a function for any column that needs its own.

        The page and the LaTeX file show at most `max_rows` rows, evenly spread, or else all the rows for some values of
        the column `by`. The CSV file has every row and digit.
        """
        shown = frame
        if len(frame) > max_rows and by is None:
            shown = frame.iloc[_sample_indices(len(frame), max_rows)]
        elif len(frame) > max_rows:
            values = frame[by].dropna().drop_duplicates().sort_values()
            sampled = values.iloc[_sample_indices(len(values), max(max_rows * len(values) // len(frame), 4))]
            shown = frame[frame[by].isin(sampled) | frame[by].isna()]
        if len(shown) < len(frame):
            caption += f" These are {len(shown):,} of its {len(frame):,} rows; the CSV file has all."
        header, rows = [format_identifier(str(name)) for name in frame], tables.format_rows(shown, formats or {})
        numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
        texts = {"csv": tables.to_csv(frame), "tex": tables.to_latex(header, rows, numeric)}
        saved = {suffix: text.encode() for suffix, text in texts.items()}
        self.blocks.append(Table(name, caption, saved, header, rows, numeric))


def write_page(out: str | os.PathLike[str], title: str, sections: Sequence[Section], *, subtitle: str = "") -> Path:
    """Write the page, `figures/` and `tables/` in the directory `out`, and return the page's path."""
    contents: dict[str, bytes] = {}
    stems: dict[int, str] = {}
    for block in (block for section in sections for block in section.blocks if isinstance(block, Figure | Table)):
        stem = base = f"{block.kind}s/{_make_slug(block.name)}"
        copy_count = 1
        while stem in stems.values():
            stem = f"{base}-{(copy_count := copy_count + 1)}"
        stems[id(block)] = stem
        contents |= {f"{stem}.{suffix}": data for suffix, data in block.files.items()}

    package = files(__package__)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string((package / "page.html").read_text("utf-8")).render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        css=(package / "page.css").read_text("utf-8"),
        stem=lambda block: stems[id(block)],
        encode=lambda data: base64.b64encode(data).decode(),
    )
    return write_files(out, contents | {PAGE_NAME: page.encode()}) / PAGE_NAME


def _sample_indices(length: int, count: int) -> list[int]:
    return [index * (length - 1) // (count - 1) for index in range(count)] if length > count else list(range(length))


def _render_figure(figure: matplotlib.figure.Figure) -> dict[str, bytes]:
    FigureCanvasAgg(figure)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # otherwise each format lays the figure out and draws it twice
    saved = {}
    for suffix, options in _SAVE_OPTIONS.items():
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=DPI, **options)
        saved[suffix] = buffer.getvalue()
    return saved


def _make_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", name.lower())[:80].strip("-") or "untitled"
