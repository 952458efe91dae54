"""The tabs of one open page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bokeh.models import CustomJS, Pane, RadioGroup

from momentumscan.reports.explorer.background import WorkerPool
from momentumscan.reports.explorer.lesson_tab import LessonTab
from momentumscan.reports.explorer.lessons import LESSONS
from momentumscan.reports.explorer.map_tab import MapTab
from momentumscan.reports.explorer.results import Results
from momentumscan.reports.explorer.url_query import UrlQuery, one_of
from momentumscan.reports.explorer.widgets import STYLE, Text

_TEMPLATE, _SCRIPT = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("page.html", "page.js"))


def build_page(results: Results, pool: WorkerPool, document: Any) -> None:
    """Add the tabs to `document`. Each is built when it is first opened, in the state that the URL specifies."""
    factories: dict[str, Callable[..., Any]] = {lesson.name: partial(LessonTab, lesson) for lesson in LESSONS}
    factories["Map"] = partial(MapTab, results)
    titles = {title.lower().replace(" ", "-"): title for title in factories}
    names, panels = list(titles), [Pane(name=f"{name} tab", stylesheets=[STYLE]) for name in titles]

    tabs = RadioGroup(
        name="tabs", labels=list(factories), inline=True, css_classes=["tabs"], stylesheets=[STYLE], margin=0
    )
    notice = Text("notice")
    arguments = document.session_context.request.arguments
    params = {name: texts[-1].decode(errors="replace") for name, texts in arguments.items()}
    # The query string is sent to the browser as a tag of the `tabs` model.
    query = UrlQuery(params, lambda text: tabs.update(tags=[text]), notice.show_warning)

    def open_tab(index: int) -> None:
        query.write_params({"tab": names[index]})
        if not panels[index].elements:
            tab = factories[titles[names[index]]](document, pool, query.with_prefix(names[index]))
            panels[index].elements = [tab.layout]

    initial_tab = query.read_param("tab", one_of(names), names[0 if results.path is None else -1])
    tabs.active = names.index(initial_tab)
    open_tab(tabs.active)
    tabs.on_change("active", lambda attr, old, new: open_tab(new))
    tabs.js_on_change("active", CustomJS(code="explorer.showTab(cb_obj.active)"))
    sync_url = CustomJS(args={"tabs": tabs}, code="explorer.setQuery(tabs.tags[0])")
    tabs.js_on_change("tags", sync_url)
    document.js_on_event("document_ready", sync_url)
    document.js_on_event("connection_lost", CustomJS(code="explorer.recover()"))
    document.config.update(reconnect_session=False, notify_connection_status=False)
    document.title, document.template = "momentumscan", _TEMPLATE
    document.template_variables.update(style=STYLE, script=_SCRIPT, tabs=names, first=initial_tab)
    for root in (tabs, notice.model, *panels):
        document.add_root(root)
