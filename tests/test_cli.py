"""The command line and its notation."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import momentumscan as ms
from momentumscan import methods, problems
from momentumscan.bench.core.syntax import format_axis_value, parse_axes

FINITE = st.floats(-1e9, 1e9, allow_subnormal=False)


def test_parse_axes_reads_numbers_lists_ranges_and_points():
    axes = parse_axes(
        ["a=1/9", "b=1,2.5", "c=1:100:3:log", "d=0:1:3", "start=(5, -5)", "e=polyak", "f=True", "target=1", "sheet=01"]
    )
    assert axes.pop("c").tolist() == [1, 10, 100]
    assert axes.pop("d").tolist() == [0, 0.5, 1]
    assert axes == {"a": 1 / 9, "b": [1, 2.5], "start": (5, -5), "e": "polyak", "f": True, "target": "1", "sheet": "01"}


@given(
    st.lists(FINITE | st.integers(0, 9), min_size=2, max_size=6)
    | st.builds(np.linspace, FINITE, FINITE, st.integers(2, 99))
)
def test_format_axis_value_round_trips_numbers(values):
    assert list(parse_axes([f"a={format_axis_value('a', values)}"])["a"]) == list(values)


@pytest.mark.parametrize("betas", [(0.8, 0.9), [(0.8, 0.9), (0.5, 0.9)], [0.8, 0.9]])
def test_format_axis_value_round_trips_tuples(betas):
    assert parse_axes([f"betas={format_axis_value('betas', betas)}"])["betas"] == betas


@pytest.mark.parametrize(
    "start",
    [
        {"w": np.eye(2), "a 'b\"": 0.1, "layers": [np.ones(1), np.ones(2)]},
        [{"b": 1.0}, {"b": -2.0}],
        (np.array([1.0, 2.0]), np.array([3.0, 4.0])),
        [(np.ones(2),), (np.zeros(2),)],
        np.arange(8.0).reshape(2, 2, 2),
    ],
)
def test_format_axis_value_round_trips_pytrees(start):
    repeated = parse_axes([f"start={format_axis_value('start', start)}"])["start"]
    assert repr(repeated) == repr(start)
    with pytest.raises(ValueError, match="not a point"):
        parse_axes(["start={'w': open('x')}"])


def test_scan_command_prints_count_rules_and_summary(cli):
    result = cli("scan", "lrp", "heavy_ball,gd", "start=-5:5:101")
    assert result.status == 0
    assert result.out.startswith("202 runs on cpu")
    assert "beta = ((√L−√μ)/(√L+√μ))²" in result.out
    assert next(line for line in result.out.splitlines() if line.startswith("cycle")).split()[1::2] == ["13", "0"]
    # ηL = 0.5 halves the error at each step, and 2⁻²⁷ is the first power under 10⁻⁸.
    assert "converge: gd 27\n" in cli("scan", "lrp", "gd", "kappa=1", "step=0.5,3", "start=1", "--no-check").out
    assert "converge: gd 1 to 27\n" in cli("scan", "lrp", "gd", "kappa=1", "step=0.5,1", "start=1", "--no-check").out


def test_recorded_command_reproduces_scan(cli):
    runs = ms.scan("quadratic", "gd", kappa=np.geomspace(2, 50, 5), start=[(1, 2), (0, 3)], step=[0, 1], max_iter=99)
    assert cli(*shlex.split(runs.attrs["command"])[1:], "--out", "again", "--no-check").status == 0
    pd.testing.assert_frame_equal(ms.load("again"), runs)


def test_recorded_command_includes_schedule_file(cli):
    Path("mine.py").write_text("import momentumscan as ms\nsteps = ms.schedule([0.01, 0.02], cyclic=True)\n")
    assert cli("scan", "lrp", "gd", "step=mine.py:steps", "--no-check", "--out", "scan").status == 0
    assert ms.load("scan").attrs["command"] == "momentumscan scan lrp gd step=mine.py:steps"


def test_trace_command_reads_user_files_and_writes_table(cli):
    Path("methods.py").write_text("import optax\ndef f(x, a=1.0):\n    return a * x**2 / 2\nslow = optax.sgd(0.25)\n")
    Path("configs.csv").write_text("\ufeffa,start\n1,4\n2,8\n")
    arguments = (
        "trace",
        "methods.py:f",
        "methods.py:slow",
        "--configs",
        "configs.csv",
        "--steps",
        1,
        "--out",
        "path.csv",
    )
    assert cli(*arguments).status == 0
    assert pd.read_csv("path.csv").x.tolist() == [4, 3, 8, 4]
    repeated = cli(*arguments)
    assert repeated.status == 2
    assert "exists already" in repeated.err
    assert "3.3" in cli("trace", "lrp", "gd", "--steps", 2).out


@pytest.mark.parametrize(
    ("command", "argument", "message"),
    [
        ("trace", "steps=5", "write --steps 5\n"),
        ("strip", "exact=true", "write --exact\n"),
        ("trace", "iterates=true", "write --iterates\n"),
        ("trace", "metrics=held_out", "write --metric held_out\n"),
        ("scan", "steps=5", "unknown parameter"),
        ("trace", "tol=1e-3", "unknown parameter"),
        ("crosscheck", "over=start", "unknown parameter"),
        ("strip", "dtype=float32", "takes no dtype"),
    ],
)
def test_read_axes_suggests_only_options_of_the_command(cli, command, argument, message):
    result = cli(command, "lrp", "gd", argument)
    assert result.status == 2
    assert message in result.err


def test_crosscheck_and_list_commands_print_summaries(cli):
    assert "labels are equal in 8; none is contradicted" in cli("crosscheck", "lrp", "heavy_ball", "start=2:5:8").out
    listed = cli("list").out
    assert all(f"  {name}: " in listed for name in [*problems.BUILT_IN, *methods.BUILT_IN])
    assert "kappa = 25" in listed
    assert "restart = none   [none; gradient; function]" in listed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lrp heavy_ball beta=0,9", "beta=0,9 looks like a decimal comma"),
        ("lrp heavy_ball kappa=nan", "kappa must be finite, not nan"),
        ("lrp heavy_ball kappa=1:5", "low:high:count"),
        ("lrp heavy_ball kappa=1:5:0", "count"),
        ("lrp heavy_ball step=0:1:5:log", "log scale"),
        ("lrp heavy_ball kappa=", "kappa is empty"),
        ("lrp heavy_ball kappa=2,,3", "empty entry"),
        ("lrp heavy_ball kappa=2 kappa=3", "twice"),
        ("lrp heavy_ball kappa", "expected name=value"),
        ("lrp heavy_ball tol=1e-3", "--tol"),
        ("lrp heavy_ball start=abc", "start must be made of real numbers"),
        ("lrp heavy_ball --max-iter many", "--max-iter"),
        ("lrp heavy_ball --fast", "--fast"),
        ("lrp", "METHOD"),
        ("quadratic gd start=(1,2", "not a point"),
        ("nowhere.py:f gd", "no Python file"),
        ("lrp gd --configs nowhere.csv", "nowhere.csv"),
    ],
)
def test_scan_command_reports_invalid_input_in_one_line_with_status_2(cli, arguments, message):
    result = cli("scan", *arguments.split())
    assert result.status == 2
    assert message in result.err
    assert result.err.count("\n") == 1
