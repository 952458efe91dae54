"""Stored results: what they hold, how they are read, and what an output directory rejects."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import momentumscan as ms
from momentumscan.bench import scan
from momentumscan.bench.core import grid, memory
from momentumscan.bench.core.columns import Schema
from momentumscan.bench.core.settings import Settings
from momentumscan.bench.execution.executor import LocalExecutor
from momentumscan.bench.planning.plan import make_plan
from momentumscan.bench.results.table import Layout
from momentumscan.bench.store import parts
from momentumscan.bench.store.load import about, batches
from momentumscan.bench.store.write import open_writer

LRP = {"kappa": [4.0, 25.0, 100.0], "start": np.linspace(-5, 5, 21), "max_iter": 500}
ARGUMENTS = ("scan", "lrp", "heavy_ball", "kappa=4,25,100", "start=-5:5:21", "--max-iter", 500)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_ROWS", 16)


@pytest.fixture
def stored(tmp_path):
    ms.scan("lrp", "heavy_ball", **LRP, out=tmp_path / "out")
    return tmp_path / "out"


def snapshot_parts(directory):
    return {
        file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in directory.iterdir() if file.name[0] != "_"
    }


def bowl(x, shape="wide", tilted=False):
    return (1 if shape == "wide" else 3) * x**2 / 2


@pytest.mark.parametrize(
    ("problem", "method", "axes"),
    [
        ("lrp", "heavy_ball", LRP),
        ("lrp", "heavy_ball", {}),
        ("lrp", ["gd", "heavy_ball"], LRP | {"beta": np.linspace(0, 0.9, 7), "over": "start"}),
        ("lrp", "heavy_ball", LRP | {"over": ["kappa", "start"]}),
        ("lrp", "heavy_ball", LRP | {"dtype": "float32"}),
        ("lrp", ["heavy_ball", "agd"], LRP | {"restart": "gradient", "restart_every": [0, 50]}),
        (bowl, "gd", {"start": np.arange(1.0, 8), "shape": ["wide", "thin", "wide"], "step": [0.5, 2], "tilted": True}),
        (bowl, "gd", {"configs": pd.DataFrame({"shape": ["wide", "thin"] * 20, "step": 0.5, "start": range(40)})}),
    ],
)
def test_stored_scan_equals_the_scan_in_memory(tmp_path, problem, method, axes):
    expected = ms.scan(problem, method, **axes)
    returned = ms.scan(problem, method, **axes, out=tmp_path / "new" / "out")
    for table in (returned, ms.load(tmp_path / "new" / "out")):
        assert_frame_equal(table, expected, check_exact=True)
        assert {key: table.attrs[key] for key in expected.attrs} == expected.attrs | {"seconds": table.attrs["seconds"]}
    assert returned.attrs == table.attrs
    assert_frame_equal(pd.read_parquet(tmp_path / "new" / "out"), expected, check_exact=True)


@pytest.fixture(scope="module")
def alternating():
    axes = {"start": np.arange(1.0, 6), "shape": ["wide", "thin", "thin", "wide"], "step": [0.1, 0.2, 0.3]}
    return make_plan(bowl, "gd", axes, Settings()), list(itertools.product(*axes.values()))


@given(st.integers(1, 70))
def test_iterate_parts_yields_each_row_once_in_order(alternating, max_rows):
    plan, product = alternating
    rows = []
    for part in parts.iterate_parts(plan, parts.PartitionLimits(max_rows, max_rows)):
        table = part.build_table(plan, Layout(plan), [Schema().empty(grid.volume(box)) for _, box in part.pieces])
        assert 1 <= len(table) <= max_rows
        rows += table[["start", "shape", "step"]].itertuples(index=False, name=None)
    assert rows == product


def test_load_selects_columns_filters_and_batches(stored):
    expected = ms.load(stored)
    cycles = expected[(expected.outcome == "cycle") & (expected.kappa < 50)].reset_index(drop=True)
    assert len(cycles)
    filters = [("outcome", "==", "cycle"), ("kappa", "<", 50)]
    assert_frame_equal(ms.load(stored, ["period", "start"], filters), cycles[["period", "start"]])
    assert_frame_equal(ms.load(stored, filters=(ds.field("period") > 0) & (ds.field("kappa") < 50)), cycles)
    assert_frame_equal(ms.load(stored, filters=[("kappa", ">", 1e3)]), expected[:0])
    assert_frame_equal(ms.load(str(stored), "rate"), expected[["rate"]])
    assert_frame_equal(pd.concat(batches(stored), ignore_index=True), expected)
    assert max(map(len, batches(stored, ["start"]))) <= 16
    attrs = about(stored)
    assert (attrs["rows"], attrs["columns"]) == (63, list(expected))
    assert attrs["counts"] == {"heavy_ball": expected.outcome.value_counts().to_dict()}


def test_stored_scan_returns_a_writable_table(tmp_path):
    table = ms.scan("lrp", "heavy_ball", out=tmp_path)
    table.loc[0, ["kappa", "period", "outcome"]] = 2.0, 5, "chaotic"
    assert table.loc[0, ["kappa", "period", "outcome"]].tolist() == [2.0, 5, "chaotic"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["kapa"]}, "Did you mean kappa"),
        ({"columns": []}, "columns is empty"),
        ({"filters": [("kapa", "<", 3)]}, "Did you mean kappa"),
        ({"filters": [("outcome", "in", ["cycles"])]}, "Did you mean cycle"),
        ({"filters": [("kappa", "~", 3)]}, "filters must be"),
        ({"filters": [("kappa", "<", "3")]}, "filters must be"),
        ({"filters": "kappa < 3"}, "filters must be"),
        ({"filters": {"kappa": 4}}, "filters must be"),
    ],
)
def test_load_rejects_invalid_columns_and_filters(stored, options, message):
    with pytest.raises(ValueError, match=message):
        ms.load(stored, **options)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest | {"version": 2}, "format version 2.*upgrade"),
        (lambda manifest: [manifest], "corrupt"),
        (lambda manifest: manifest | {"parts": manifest["parts"][1:]}, "do not add up"),
        (
            lambda manifest: manifest | {"parts": [{"file": "../other.parquet", "rows": 63, "bytes": 1}]},
            "is not a valid part",
        ),
    ],
)
def test_load_rejects_an_edited_manifest(stored, edit, message):
    file = stored / "_momentumscan.json"
    file.write_text(json.dumps(edit(json.loads(file.read_text()))))
    with pytest.raises(ValueError, match=message):
        ms.load(stored)


def test_scan_does_not_overwrite_a_later_format_version(stored):
    (stored / "_momentumscan.json").write_text('{"format": "momentumscan", "version": 2}')
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        ms.scan("lrp", "heavy_ball", **LRP, out=stored)


def test_load_rejects_a_path_without_a_result(tmp_path):
    for path, message in [(tmp_path / "no", "no directory"), (tmp_path, "not a scan's output"), ("", "non-empty")]:
        with pytest.raises(ValueError, match=message):
            ms.load(path)


def test_report_and_guarantees_accept_format_version_1(tmp_path):
    directory = Path(__file__).parent / "stored" / "version-1"
    assert "none is contradicted" in ms.report(directory, tmp_path).read_text("utf-8")
    assert ms.guarantees(ms.load(directory)).set_index("guarantee").runs["descent: η < 2/L"] == 2
    assert ms.best_tuning(ms.load(directory))["safe_tunings"].tolist() == [1, 0]


@pytest.mark.parametrize("name", ["before-0.2.0-cells", "0.2.0-runs"])
def test_load_and_report_accept_results_of_earlier_releases(tmp_path, name):
    directory = Path(__file__).parent / "stored" / name
    table = ms.load(directory)
    assert_frame_equal(table, pd.read_parquet(directory), check_exact=True)
    assert table.attrs == json.loads((directory / "_momentumscan.json").read_bytes())["attrs"]
    assert table.attrs["problem"] in ms.report(directory, tmp_path).read_text("utf-8")


def test_load_reads_format_version_1_without_jax():
    directory = Path(__file__).parent / "stored" / "version-1"
    table = ms.load(directory)
    assert table.method.tolist() == ["gd"] * 2 + ["heavy_ball"] * 2
    assert table.start.tolist() == [3.0, 3.3] * 2
    assert table.outcome.tolist() == ["converged", "converged", "converged", "cycle"]
    assert table.period.tolist() == [pd.NA, pd.NA, pd.NA, 3]
    assert table.beta.tolist() == pytest.approx([np.nan, np.nan, 4 / 9, 4 / 9], nan_ok=True)
    assert table.attrs["crosscheck"]["checked"] == 4
    assert_frame_equal(pd.read_parquet(directory), table)
    code = "import sys, momentumscan as ms; ms.load(sys.argv[1]); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, directory], check=True)


@pytest.mark.parametrize(
    ("change", "aspect"),
    [
        ({"kappa": [4.0, 25.0, np.nextafter(100, 101)]}, "values of kappa"),
        ({"start": np.linspace(-5, 5, 22)}, "the axes"),
        ({"start": np.linspace(-5, 6, 21)}, "values of start"),
        ({"previous": 0.0}, "values of previous"),
        ({"step": lambda L: 1 / L}, "values of step"),
        ({"tol": 1e-9}, "tol"),
        ({"max_iter": 501}, "max_iter"),
        ({"dtype": "float32"}, "dtype"),
        ({"over": "start"}, "over"),
    ],
)
def test_scan_rejects_a_directory_of_another_scan_without_changing_it(stored, change, aspect):
    before, manifest = snapshot_parts(stored), (stored / "_momentumscan.json").read_bytes()
    with pytest.raises(ValueError, match=f"holds another scan, which differs in.* {aspect}"):
        ms.scan("lrp", "heavy_ball", **LRP | change, out=stored)
    assert (snapshot_parts(stored), (stored / "_momentumscan.json").read_bytes()) == (before, manifest)


def test_identity_ignores_the_spelling_of_arguments(stored, cli):
    before = snapshot_parts(stored)
    ms.scan(ms.problems.lrp(), ["heavy_ball"], **LRP | {"kappa": (4, 25, 100)}, device="cpu", out=stored)
    assert "holds 63 of them already" in cli(*ARGUMENTS, "--out", stored, "--no-check").out
    assert snapshot_parts(stored) == before


def begin_scan(out, problem, method="gd", over=None, **axes):
    """Begin a scan, and label nothing."""
    with open_writer(make_plan(problem, method, axes, Settings(), over), out) as writer:
        writer.directory.begin()


def test_identity_includes_the_traced_functions(tmp_path):
    def problem(weights):
        return lambda x: jnp.sum(np.array(weights) * x**2)

    def method(factor):
        return lambda x, previous, p: x, lambda x, oracle, p: x - factor * p.step * oracle.grad(x)

    for _ in range(2):
        begin_scan(tmp_path, problem([1.0, 2.0]), method(1.0), start=(1, 1), step=0.1)
    for changed in ((problem([1.0, 2.5]), method(1.0)), (problem([1.0, 2.0]), method(0.5))):
        with pytest.raises(ValueError, match="differs in the code of the problem or the method"):
            begin_scan(tmp_path, *changed, start=(1, 1), step=0.1)


@pytest.mark.parametrize("correction", [{"L": 10.0}, {"mu": 0.5}, {"function_class": "convex"}, {"minimum": 1e-3}])
def test_identity_includes_the_recorded_constants_of_the_problem(tmp_path, correction):
    constants = {"L": 2.0, "mu": 1.0, "minimum": 0.0}
    begin_scan(tmp_path, ms.Problem(bowl, **constants), start=1.0, step=0.1)
    with pytest.raises(ValueError, match="differs in the problem") as error:
        begin_scan(tmp_path, ms.Problem(bowl, **constants | correction), start=1.0, step=0.1)
    assert "remove" not in str(error.value)


def test_scan_updates_the_notes_of_a_finished_result(tmp_path):
    for note in ("first", "second"):
        ms.scan(ms.Problem(bowl, notes=[note]), "gd", start=1.0, step=0.1, out=tmp_path)
    assert ms.load(tmp_path).attrs["notes"] == ["second"]


@pytest.mark.parametrize("over", [None, "start"])
def test_identity_includes_the_results_of_callbacks(tmp_path, over):
    model, calls = SimpleNamespace(curvature=1.0), []

    def compute_gradient(x):
        calls.append(None)
        return model.curvature * np.asarray(x)

    def run_scan():
        problem = ms.Problem(bowl, grad=lambda x: jax.pure_callback(compute_gradient, x, x, vmap_method="expand_dims"))
        return ms.scan(problem, "gd", start=[1.0, 2.0], step=0.5, max_iter=40, over=over, out=tmp_path)

    run_scan()
    next(tmp_path.glob("part-*")).unlink()
    assert_frame_equal(run_scan(), pd.read_parquet(tmp_path))
    model.curvature = 1.5
    with pytest.raises(ValueError, match="differs in the results of its callbacks"):
        run_scan()


def test_identity_includes_the_code_of_an_uncached_rule(tmp_path):
    def rule(odd):
        return lambda kappa, start: np.where((kappa == 2) & (start == 0), odd, 0.01)

    axes = {"kappa": np.arange(2, 4002), "start": np.arange(4000), "over": ["kappa", "start"]}
    for _ in range(2):
        begin_scan(tmp_path, "lrp", step=rule(0.02), **axes)
    with pytest.raises(ValueError, match="differs in the values of step"):
        begin_scan(tmp_path, "lrp", step=rule(0.03), **axes)


def test_identity_includes_file_contents_and_not_file_names(tmp_path):
    rows = "x,y\n1,1\n2,0\n3,1\n-1,0\n"
    for name in ("data.csv", "moved.csv"):
        (tmp_path / name).write_text(rows)
        begin_scan(tmp_path / "out", "logistic", data=tmp_path / name, l2=0.1)
    (tmp_path / "data.csv").write_text(rows.replace("3,1", "4,1"))
    with pytest.raises(ValueError, match="differs in the data"):
        begin_scan(tmp_path / "out", "logistic", data=tmp_path / "data.csv", l2=0.1)


def test_scan_rejects_a_directory_with_unrelated_files(tmp_path, stored):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    ms.scan("lrp", "heavy_ball", out=tmp_path / "other")
    shutil.copy(stray := next((tmp_path / "other").glob("part-*")), stored)
    for out, message in [
        (tmp_path / "mine", "holds notes.txt"),
        (tmp_path / "mine" / "notes.txt", "is a file"),
        (stored, f"{stray.name} is not part of this scan"),
        ("s3://bucket/out", "not the URL"),
    ]:
        with pytest.raises(ValueError, match=message):
            ms.scan("lrp", "heavy_ball", **LRP, out=out)
    assert [(file.name, file.read_text()) for file in (tmp_path / "mine").iterdir()] == [("notes.txt", "keep")]
    assert (stored / stray.name).exists()


def test_scan_command_prints_the_same_summary_and_stores_the_cross_check(cli):
    def summary(result):
        assert result.status == 0
        return [line for line in result.out.splitlines() if "compiling" not in line and "rows in" not in line]

    assert summary(cli(*ARGUMENTS, "--out", "out")) == summary(cli(*ARGUMENTS))
    assert about("out")["crosscheck"]["checked"] == 63
    refused = cli(*ARGUMENTS, "--tol", 1e-6, "--out", "out")
    assert (refused.status, refused.err.count("\n")) == (2, 1)
    assert cli(*ARGUMENTS, "--out", "table.csv").status == 2


def test_scan_rejects_an_oversized_table_before_compiling(compilations):
    axes = dict.fromkeys(("kappa", "start"), np.arange(1.0, 1e6 + 1)) | {"step": 0.1, "beta": 0.5}
    with pytest.raises(ValueError, match=r"1,000,000,000,000 rows would take 70\.0 TB.*with over.*with out"):
        ms.scan("lrp", "heavy_ball", **axes)
    assert not compilations


def test_scan_returns_counts_for_a_large_stored_table(tmp_path, monkeypatch):
    expected = ms.scan("lrp", "heavy_ball", **LRP)
    monkeypatch.setattr(scan, "MOST_RETURNED", expected.memory_usage(index=False).sum() // 2)
    with pytest.warns(UserWarning, match="returns only their counts"):
        counts = ms.scan("lrp", "heavy_ball", **LRP, out=tmp_path)
    assert counts.iloc[0].to_dict() == {"method": "heavy_ball", "runs": 63, **expected.outcome.value_counts()}
    assert_frame_equal(ms.load(tmp_path), expected)


def test_load_rejects_a_table_that_exceeds_free_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_ROWS", 10_000)
    ms.scan("lrp", "heavy_ball", start=np.linspace(0, 1, 30_000), out=tmp_path)
    monkeypatch.setattr(memory, "free_memory", lambda: 10**6)
    for filters in (None, [("start", ">", 0.1)]):
        with pytest.raises(ValueError, match="columns= or filters="):
            ms.load(tmp_path, filters=filters)
    assert len(ms.load(tmp_path, ["rate"])) == sum(map(len, batches(tmp_path))) == 30_000


@pytest.mark.parametrize(
    ("line", "root", "limit", "used"),
    [
        ("0::/job/step", "", "memory.max", "anon"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_free_memory_respects_cgroup_limits(tmp_path, monkeypatch, line, root, limit, used):
    (tmp_path / "cgroup").write_text(f"7:cpu:/\n{line}\n")
    (job := tmp_path / root / "job").joinpath("step").mkdir(parents=True)
    (job / "step" / limit).write_text("max\n")
    (job / limit).write_text("5000\n")
    (job / "memory.stat").write_text(f"{used} 1000\nfile 3000\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_memory() == 4000


def test_dry_run_writes_nothing_and_estimates_the_size(cli, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PART_ROWS", 1 << 20)
    monkeypatch.setattr("momentumscan.bench.estimate.MAX_PART_ROWS", 1 << 14)
    arguments = "scan", "lrp", "heavy_ball", "kappa=2:100:20:log", "beta=0:0.9:20", "start=-5:5:250", "--out", "out"
    lines = {line.split()[0]: line.split() for line in cli(*arguments, "--dry-run").out.splitlines()}
    assert not Path("out").exists()
    assert int(lines["time"][-2].replace(",", "")) < 100_000
    cli(*arguments, "--no-check")
    assert lines["table"][1:5] == ["100,000", "rows,", f"{ms.load('out').memory_usage().sum() / 1e6:.1f}", "MB"]
    size = sum(file.stat().st_size for file in Path("out").iterdir())
    assert (float(lines["disk"][2]), lines["disk"][3]) == (pytest.approx(size / 1e6, rel=0.2), "MB;")
    assert cli(*arguments, "--dry-run", "--tol", 1e-3).status == 2


LARGE_GRID = {
    "kappa": np.geomspace(2, 1000, 2048),
    "beta": np.linspace(0, 0.99, 2048),
    "start": np.linspace(-5, 5, 2048),
}


def test_iterate_parts_handles_row_indices_above_2_to_the_32():
    plan = make_plan("lrp", "heavy_ball", LARGE_GRID, Settings(max_iter=20))
    part = next(itertools.islice(parts.iterate_parts(plan, parts.PartitionLimits(1 << 20, 1 << 20)), 7001, None))
    (group, (first, kappas, betas, starts)) = part.pieces[0]
    part = part._replace(pieces=[(group, box := (first, kappas, betas[:2], starts))])
    table = part.build_table(plan, Layout(plan), [LocalExecutor(plan.settings).label(group, box, None)])
    assert group.rank(grid.mesh(box)).min() == 7001 << 20 > 1 << 32
    own = {"kappa": LARGE_GRID["kappa"][7001 // 4], "beta": LARGE_GRID["beta"][512:514]}
    assert_frame_equal(table, ms.scan("lrp", "heavy_ball", **LARGE_GRID | own, max_iter=20), check_exact=True)


def test_writer_handles_counts_above_2_to_the_32(tmp_path):
    def label(group, box, progress):
        runs = np.array([grid.volume(box)])
        return Schema(reduced=True).empty(1) | {
            "converged": runs,
            "iterations_sum": 7 * runs,
            "iterations_max": np.int32([7]),
        }

    plan = make_plan("lrp", "heavy_ball", LARGE_GRID, Settings(max_iter=20), over=list(LARGE_GRID))
    used = {"device": [], "engine": []}
    with open_writer(plan, tmp_path) as writer:
        writer.complete(SimpleNamespace(label=label, at_once=1, compiling=0, devices_and_engines=lambda: used))
    assert ms.load(tmp_path).loc[0, ["runs", "converged", "iterations_mean"]].tolist() == [2**33, 2**33, 7]
    assert about(tmp_path)["counts"]["heavy_ball"]["converged"] == 2**33


@pytest.mark.parametrize("name", ["run:1", "κ=25 [new] 100%", "_hidden", "table.parquet"])
def test_scan_accepts_any_directory_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert_frame_equal(ms.scan("lrp", "heavy_ball", out=name), ms.scan("lrp", "heavy_ball"))
