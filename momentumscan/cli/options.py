"""Arguments that several commands share."""

import gc
import inspect
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

ProblemName = Annotated[str, typer.Argument(metavar="PROBLEM", help="A built-in (see `list`) or file.py:function.")]
MethodNames = Annotated[
    str, typer.Argument(metavar="METHOD", help="A built-in, optax.NAME or file.py:name; or several, with commas.")
]
Axes = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[NAME=VALUES]...",
        help="A value (0.9, 1/9, polyak), a list (1,10,100), a range (low:high:count[:log]) or a point ((5,5)).",
    ),
]
Configs = Annotated[Path | None, typer.Option(help="A table, such as a CSV file, of chosen combinations, one a row.")]
Tol = Annotated[float, typer.Option(help="Converged is within tol × min(1, the first error).")]
MaxIter = Annotated[int, typer.Option(parser=float, metavar="INTEGER", help="The budget of steps.")]
Device = Annotated[str, typer.Option(help="auto, cpu or gpu.")]
Dtype = Annotated[str, typer.Option(help="float64 or float32.")]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric",
        metavar="[NAME=][min:]FILE.py:FUNCTION",
        help="A function of the iterate, as a column. min:, max:, mean: or sum: reduces it along the run.",
    ),
]
Goal = Annotated[str | None, typer.Option(help='Stop each run when it meets this, such as "value < 0.1".')]
Every = Annotated[int | None, typer.Option(help="Steps between measurements; 1, or with minibatches a growing number.")]
ReportDirectory = Annotated[Path, typer.Option(help="The report's directory. Only an earlier report is replaced.")]
TableFile = Annotated[Path | None, typer.Option("--out", help="Write the table to a new .csv or .parquet file.")]

# A command that has one of these options takes no axis of that name, since in Python both would be one keyword.
_OPTION_NAMES = {"tol", "max_iter", "device", "dtype", "over", "out", "configs", "steps"}
_OPTION_NAMES |= {"resolution", "edge_error", "every", "exact", "budget", "rates", "goal", "final"}
_OPTION_NAMES |= {"along", "within", "dim", "iterates", "metrics"}
_CODE_REFERENCE = re.compile(r".+\.py:\w+")


def read_axes(arguments: Iterable[str] | None, command: Callable[..., None], *, exact: bool = False) -> dict[str, Any]:
    """Parse `name=value` arguments, and reject a name that is an option of `command`."""
    from momentumscan.bench.core.syntax import parse_axes

    axes = parse_axes(arguments or (), exact=exact)
    for name in _OPTION_NAMES & set(inspect.signature(command).parameters) & set(axes):
        value = "" if isinstance(axes[name], bool) else f" {axes[name]}"
        flag = "metric" if name == "metrics" else name.replace("_", "-")
        raise ValueError(f"{name} is an option, not an axis: write --{flag}{value}")
    return {name: _load_code_references(value) for name, value in axes.items()}


def get_code_references(arguments: Iterable[str] | None) -> dict[str, str]:
    """Return the text of each axis that names the user's code."""
    texts = dict(argument.split("=", 1) for argument in arguments or ())
    return {name: text for name, text in texts.items() if _CODE_REFERENCE.match(text)}


def _load_code_references(value: object) -> object:
    """Load each `file.py:name`. Only command-line arguments are passed here, never values from a stored result."""
    if isinstance(value, list):
        return list(map(_load_code_references, value))
    if isinstance(value, str) and _CODE_REFERENCE.fullmatch(value):
        start_jax()
        from momentumscan.bench.planning.user_modules import load_from_file

        return load_from_file(value)
    return value


def read_metrics(arguments: Iterable[str] | None) -> dict[str, str]:
    metrics: dict[str, str] = {}
    for argument in arguments or ():
        name, text = argument.split("=", 1) if "=" in argument else (argument.rpartition(":")[2], argument)
        if metrics.setdefault(name, text) != text:
            raise ValueError(f"two metrics are called {name}: name one, as in --metric other={text}")
    return metrics


@cache
def start_jax() -> None:
    """Import JAX, and keep its compiled code between commands. Call it before any of the user's code is loaded."""
    # JAX's import-time objects live until exit, so exclude them from garbage collection.
    gc.disable()
    import jax
    from jax._src import compilation_cache

    from momentumscan.bench.engines.codegen.compiler import get_disk_cache

    gc.freeze()
    gc.enable()
    if not jax.config.jax_compilation_cache_dir:
        import platformdirs

        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("momentumscan"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")  # those have no size limit
    if disk_cache := get_disk_cache():
        # JAX's own cache neither writes atomically nor replaces a corrupt entry, and has no public extension point.
        compilation_cache.get_file_cache = lambda directory: (disk_cache, directory)
