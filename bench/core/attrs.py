"""The types of a result's `attrs`. All values are JSON-serialisable."""

from typing import TYPE_CHECKING, NotRequired, TypedDict

if TYPE_CHECKING:  # the methods import JAX
    from momentumscan.methods.method import Theory


class Request(TypedDict):
    """A scan's arguments in command-line notation, with None for a value that the notation cannot express."""

    problem: str | None
    method: str | None
    axes: dict[str, str | None]
    configs: NotRequired[str]  # the file, if they came from one
    metrics: NotRequired[dict[str, str | None]]
    loaded: NotRequired[dict[str, str]]  # the axes that a command loaded from `file.py:name`, as they were typed


class LinearRecord(TypedDict):
    """The formulas of a linear method's A, B, C and E, for the rows that have the values in `where`."""

    where: dict[str, object]
    matrices: list[object]  # empty if those rows are not linear


class MethodRecord(TypedDict):
    built_in: str | None  # its name in BUILT_IN, by which it can be run again
    tunable: list[str]  # the method's parameters, as opposed to the problem's
    theory: "Theory"
    linear: NotRequired[list[LinearRecord]]  # absent if `theory["family"]` determines the matrices


class ProblemRecord(TypedDict):
    function_class: str | None
    curvature: dict[str, str]  # the formulas of μ and L, if they depend only on `kappa`


class Attrs(TypedDict, total=False):
    """Any key may be absent: older results lack the newer ones, and pandas drops them all when it joins tables."""

    problem: str
    methods: list[str]
    problem_record: ProblemRecord
    method_records: dict[str, MethodRecord]
    runs: int
    axes: dict[str, int]  # the length of each keyword that has several values
    over: list[str]
    measured: list[str]  # the columns that an unreduced row has after its parameters
    metrics: list[str]  # those of them that are the user's
    every: list[int | None]  # the steps between measurements; None where that grows with the step number
    rules: dict[str, dict[str, str]]  # for each method, the descriptions of its derived parameters
    notes: list[str]
    mu: float | None  # None unless all runs share it, like L and the minimum
    L: float | None
    minimum: float | None
    settings: dict[str, float | int | str]
    thresholds: dict[str, float]
    request: Request
    command: str | None
    device: str
    engine: str
    versions: dict[str, str]
    seconds: dict[str, float]
    resumed: int  # runs that were already in the output directory
    counts: dict[str, dict[str, int]]  # of a stored result, by method and outcome
    float32_check: dict[str, int]
    crosscheck: dict[str, object]
