"""What the execution layer asks of an engine."""

from typing import NamedTuple, Protocol

import jax
import numpy as np

from momentumscan.bench.engines.kernel import Device, DeviceBuffer
from momentumscan.bench.outcomes.state import SharedInputs


class Chunk(NamedTuple):
    """A grid of runs."""

    inputs: dict[str, np.ndarray]  # the parameters and the starts, whose leading axes broadcast to `shape`
    shape: tuple[int, ...]
    results: dict[str, DeviceBuffer]  # one row for each run


class Deferral(NamedTuple):
    """Lanes that advance together stop, with their runs unfinished, if few are active at a step in this range."""

    first_step: int = 0
    last_step: int = 0
    max_lane_count: int = 0


class Pass(NamedTuple):
    """One pass over a chunk. Runs that it leaves without an outcome are repeated from their starts in another."""

    positions: np.ndarray | None = None  # the flat positions of the runs to label, if not all
    may_perturb: bool = True
    deferral: Deferral = Deferral()  # an engine may ignore it


class Engine(Protocol):
    name: str
    device: Device  # that holds a chunk's results
    lane_count: int
    result_types: dict[str, jax.ShapeDtypeStruct]  # of one run

    def upload(self, shared: SharedInputs) -> SharedInputs:
        """Return the inputs as `label` takes them, for any number of calls."""

    def label(self, shared: SharedInputs, chunk: Chunk, options: Pass) -> None: ...
