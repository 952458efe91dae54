"""The types and limits of the studies' parameters, and their shared grids."""

from typing import Annotated, Any

import numpy as np

from momentumscan.reports.formatting import format_number

Kappa = Annotated[float, "[2, 1000]"]
Point = Annotated[tuple[float, float], "[0.001, 1000]"]  # the limits are on its length
Steps = Annotated[int, "[10, 500]"]
Resolution = Annotated[int, "[20, 1000]"]

RATE_MARGIN = 1e-9  # a rate this close to 1 is on the stability boundary, up to rounding
START_RANGE = (-5, 5)  # of the starts on lrp
RANGE_LABEL = f"[{format_number(START_RANGE[0])}, {format_number(START_RANGE[1])}]"


def make_centres(high: float, count: int) -> Any:
    """Return the centres of `count` equal cells from 0 to `high`."""
    return (np.arange(count) + 0.5) * high / count


def make_grid(resolution: int) -> dict[str, Any]:
    """Return axes that hold every step and momentum that is stable on quadratics."""
    return {"step_scale": make_centres(4, resolution), "beta": make_centres(1, 3 * resolution // 4)}
