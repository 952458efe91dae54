"""The command line. Each module of `commands` is a command."""

import pkgutil
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

import typer

from momentumscan.cli import commands, interrupt

# Exit statuses. 1 is reserved for a disagreement with optax, though Python and Typer use it for any failure.
INVALID_INPUT_STATUS, INTERNAL_ERROR_STATUS, BROKEN_PIPE_STATUS = 2, 3, 141


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Where does a momentum method converge, how fast, and where does it fail?",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command in `argv`, by default `sys.argv[1:]`. Invalid input prints one line and exits with status 2."""
    if argv is not None:
        sys.exit(_run_command(argv))
    interrupt.start_listener()
    status = _run_command(sys.argv[1:])
    if status == interrupt.INTERRUPTED_STATUS:
        interrupt.force_exit()
    sys.exit(status)


def _run_command(argv: Sequence[str]) -> int:
    try:
        return make_app()(list(argv) or ["--help"], prog_name="momentumscan", standalone_mode=False) or 0
    except BaseException as error:
        # An import can turn a KeyboardInterrupt into another exception.
        if isinstance(error, KeyboardInterrupt) or interrupt.sigint_received.is_set():
            return interrupt.INTERRUPTED_STATUS
        if isinstance(error.__context__, BrokenPipeError):  # as after `| head`
            return BROKEN_PIPE_STATUS
        if isinstance(error, ValueError | OSError | typer.TyperException):
            return _report_invalid_input(getattr(error, "format_message", error.__str__)())
        if isinstance(error, MemoryError) or str(error).startswith("RESOURCE_EXHAUSTED"):
            return _report_invalid_input(f"not enough memory for this request: use fewer runs or steps. {error}")
        traceback.print_exc()
        return INTERNAL_ERROR_STATUS


def _report_invalid_input(message: str) -> int:
    print("error:", " ".join(message.split()), file=sys.stderr)
    return INVALID_INPUT_STATUS
