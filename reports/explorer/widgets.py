"""Bokeh models in the explorer's style. All text goes through `Text` or `set_axis_title`, so it is never markup."""

import colorsys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bokeh.events import DoubleTap, PressUp, Tap
from bokeh.models import Div, Pane, PlainText, Select
from bokeh.plotting import figure
from markupsafe import Markup, escape

CLICK_EVENTS = (Tap, DoubleTap, PressUp)  # Bokeh emits no Tap for a double click or a long press

STYLE = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
_FONT = ":host { --font-size: 0.93rem; } .bk-input { font-size: inherit; }"


def make_box(classes: str, *elements: Any) -> Any:
    """Return a plain element for `page.css` to lay out. In Bokeh's own layouts, any change would move every plot."""
    return Pane(elements=list(elements), css_classes=classes.split(), stylesheets=[STYLE])


def make_control(widget_type: Any, name: str, style: str = "", **options: Any) -> Any:
    return widget_type(css_classes=[name], stylesheets=[_FONT + style], margin=0, **options)


class Menu:
    """A drop-down list. `on_select` is called for the user's selections, but not by `set_options`."""

    def __init__(self, title: str, on_select: Callable[[str], None]) -> None:
        self.model, self._updating = make_control(Select, "menu", title=title, value=""), False
        self.model.on_change("value", lambda attr, old, new: None if self._updating else on_select(new))

    @property
    def value(self) -> str:
        return str(self.model.value)

    def set_options(self, options: list[Any], value: str) -> None:
        self._updating = True
        self.model.update(options=options, value=value)
        self._updating = False


class Text:
    """A box of text. Only `Markup` is read as HTML, and it escapes whatever is formatted into it."""

    def __init__(self, name: str, text: str = "") -> None:
        self.model = Div(name=name, css_classes=[name], stylesheets=[STYLE], disable_math=True, margin=0)
        self.set_text(text)

    def set_text(self, text: str) -> None:
        self.model.text = str(escape(text))

    def show_warning(self, text: str) -> None:
        self.set_text(format_warning(text))


def format_warning(text: str) -> Markup:
    return Markup('<p class="warning">{}</p>').format(text[:1].upper() + text[1:])


def format_note(text: str) -> Markup:
    return Markup('<p class="muted">{}</p>').format(text)


def format_code(text: str) -> Markup:
    return Markup("<code>{}</code>").format(text)


def format_swatch(background: str, text: str) -> Markup:
    return Markup('<span class="entry"><span class="swatch" style="background:{}"></span>{}</span>').format(
        background, text
    )


def darken_colour(colour: str) -> str:
    """Halve each RGB channel, so that a marker is visible on a curve of `colour`."""
    return "#" + bytes(channel // 2 for channel in bytes.fromhex(colour[1:])).hex()


def get_theory_colour(colour: str) -> str:
    """Return the same hue at another lightness, so that a theory line shows on its curve and differs from others."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*(channel / 255 for channel in bytes.fromhex(colour[1:])))
    shifted = colorsys.hls_to_rgb(hue, 0.3 if lightness > 0.45 else lightness + 0.25, min(saturation, 0.65))
    return "#" + bytes(round(255 * channel) for channel in shifted).hex()


def make_figure(name: str, **options: Any) -> Any:
    """Return a figure that fills its box. Its margins are fixed, because a new layout takes longer than a run."""
    options = {"x_range": (0, 1), "y_range": (0.1, 1), "tools": "", "toolbar_location": None} | options
    plot = figure(name=name, sizing_mode="stretch_both", min_border_left=72, min_border_right=18, **options)
    plot.update(min_border_bottom=58, min_border_top=10, outline_line_color="#888888", lod_threshold=None)
    plot.toolbar.logo = None
    plot.grid.visible = False
    for axis in plot.axis:
        axis.update(axis_label_text_font_style="normal", axis_label_text_font_size="14px", axis_line_color=None)
        axis.update(major_label_text_font_size="12px", minor_tick_line_color=None, major_tick_in=0)
    return plot


def set_axis_title(axis: Any, text: str) -> None:
    if getattr(axis.axis_label, "text", None) != text:
        axis.axis_label = PlainText(text)  # a plain string between dollars would be read as TeX
