"""`momentumscan explore`"""

from pathlib import Path
from typing import Annotated

import typer

from momentumscan.cli import options


def command(
    results: Annotated[
        Path | None,
        typer.Argument(metavar="[RESULTS]", help="A directory from `scan --out`. By default, a scan of lrp."),
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="Files that the runs need, such as data=my.csv."),
    ] = None,
    problem: Annotated[str | None, typer.Option(help="The results' problem, if it is your file.py:function.")] = None,
    method: Annotated[str | None, typer.Option(help="Their methods, if they are your file.py:name.")] = None,
    address: Annotated[
        str, typer.Option("--open", metavar="ADDRESS", help="Restore the view from an earlier explorer's URL.")
    ] = "",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. By default a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open a local page: click a landscape or a map, and see that run."""
    import gc
    import importlib.util
    import signal
    import time
    import webbrowser
    from urllib.parse import urlsplit

    if importlib.util.find_spec("bokeh") is None:
        raise ValueError('the explorer needs Bokeh: in a clone of momentumscan, run pip install ".[explore]"')
    if address and "?" not in address:
        raise ValueError(f"--open takes the page's whole address in quotes, or its part from the ? on, not {address!r}")
    options.read_axes(files, command)
    options.start_jax()
    from momentumscan.reports.explorer.results import Results
    from momentumscan.reports.explorer.server import serve_explorer
    from momentumscan.reports.explorer.trust import TrustedInputs

    paths = dict(argument.split("=", 1) for argument in files or ())
    trusted = TrustedInputs(problem, tuple(method.split(",")) if method else (), paths)
    with serve_explorer(Results(results, trusted), port) as explorer:
        explorer.warm_up.add_done_callback(lambda done: gc.freeze())  # a full collection takes longer than a click
        # A KeyboardInterrupt can be lost, as in JAX's callback from the garbage collector. A second Ctrl-C raises one.
        stopped: list[int] = []
        previous_handler = signal.signal(signal.SIGINT, lambda number, frame: stopped.append(number))
        url = urlsplit(explorer.url)._replace(query=urlsplit(address).query).geturl()
        print(f"The explorer is at {url}\nCtrl-C stops it.", flush=True)
        if browser:
            webbrowser.open(url)
        while not stopped:
            time.sleep(0.1)
        signal.signal(signal.SIGINT, previous_handler)
