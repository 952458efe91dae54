"""The menus that choose a map: its method, its axes, and the values that other axes are pinned to."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from momentumscan.reports.explorer.maps import View
from momentumscan.reports.explorer.url_query import UrlQuery, one_of
from momentumscan.reports.explorer.widgets import Menu, make_box
from momentumscan.reports.formatting import count_digits, format_number
from momentumscan.reports.plots.bins import MAX_CELLS
from momentumscan.reports.plots.columns import DistinctValues

UNSET = ""  # no second axis, or no pin


class MapControls:
    """Choices are stored by name in the URL, so they apply to every method that has that axis and value."""

    def __init__(
        self, methods: Sequence[str], query: UrlQuery, load_axes: Callable[[], None], redraw_map: Callable[[], None]
    ) -> None:
        self._query, self._load_axes, self._redraw_map = query, load_axes, redraw_map
        self._axes: Mapping[str, DistinctValues] = {}
        self._preferred_axes: list[str] = []
        self._pins: dict[str, tuple[Menu, dict[str, Any]]] = {}
        self._method = Menu("Method", self._choose_method)
        self._method.set_options(list(methods), query.read_param("method", one_of(methods), methods[0]))
        self._method.model.visible = len(methods) > 1
        self._x, self._y = (Menu(title, partial(self._choose_value, title.lower())) for title in ("Across", "Up"))
        self.model = make_box("controls", self._method.model, self._x.model, self._y.model)

    @property
    def method(self) -> str:
        return self._method.value

    @property
    def view(self) -> View:
        pins = {name: values[menu.value] for name, (menu, values) in self._pins.items() if menu.value in values}
        return View(self.method, self._x.value, self._y.value or None, pins)

    def set_axes(self, axes: Mapping[str, DistinctValues], stored: Sequence[str]) -> None:
        """Show the selected method's `axes`, in order of preference. Axes not in `stored` require a rescan."""
        numeric = [name for name, values in axes.items() if values.numeric]
        self._axes, self._preferred_axes = axes, [name for name in numeric if name in stored] or numeric
        self._update_menus()
        for param, menu in (("across", self._x), ("up", self._y)):
            if self._query.read_param(param, str, None) is None and menu.value:
                self._query.write_params({param: menu.value})

    def _choose_method(self, method: str) -> None:
        self._query.write_params({"method": method})
        self._axes = {}
        self._load_axes()

    def _choose_value(self, param: str, value: str) -> None:
        old = self.view
        self._query.write_params({param: value if value or param == "up" else None})
        if (param, value) in (("across", old.y), ("up", old.x)):
            self._query.write_params({"across": old.y, "up": old.x} if old.y else {"across": None, "up": value})
        if self._axes:  # empty while the method's axes are loading
            self._update_menus()
            self._redraw_map()

    def _update_menus(self) -> None:
        numeric = [name for name, values in self._axes.items() if values.numeric]
        x, y = (self._query.read_param(param, str, None) for param in ("across", "up"))
        if x not in numeric:
            x = next((name for name in self._preferred_axes if name != y), self._preferred_axes[0])
        if y == x or y not in (*numeric, UNSET):
            y = next((name for name in self._preferred_axes if name != x), UNSET)
        self._x.set_options(numeric, x)
        self._y.set_options([*numeric, (UNSET, "none")], y)
        self._pins = {name: self._update_pin(name, values) for name, values in self._axes.items() if name not in (x, y)}
        self.model.elements = [*self.model.elements[:3], *(menu.model for menu, _ in self._pins.values())]

    def _update_pin(self, name: str, values: DistinctValues) -> tuple[Menu, dict[str, Any]]:
        by_text = {str(value): value for value in values.distinct[:: -(-len(values.distinct) // MAX_CELLS)]}
        digits, requested = count_digits(by_text.values(), 6), self._query.read_param(f"pin.{name}", str, UNSET)
        menu = self._pins[name][0] if name in self._pins else Menu(name, partial(self._choose_value, f"pin.{name}"))
        options = [(text, format_number(value, digits)) for text, value in by_text.items()]
        menu.set_options([(UNSET, "all"), *options], requested if requested in by_text else UNSET)
        return menu, by_text
