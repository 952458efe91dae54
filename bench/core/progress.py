"""A progress bar for terminals and notebooks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from momentumscan.bench.core.threads import Progress

DELAY_SECONDS = 2.0  # before a bar appears, if `enabled` is None


@contextmanager
def progress_bar(runs: int, enabled: bool | None = None, unit: str = "runs") -> Iterator[Progress | None]:
    """Yield a function that advances the bar, or None. By default only a terminal or a notebook gets a bar."""
    interactive = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if not (interactive if enabled is None else enabled):
        yield None
        return
    from tqdm import tqdm

    with tqdm(
        total=runs, unit=f" {unit}", unit_scale=runs >= 1000, delay=0 if enabled else DELAY_SECONDS, leave=bool(enabled)
    ) as bar:
        yield bar.update
