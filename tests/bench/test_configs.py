"""Every row of `configs` runs as it was written, or is named in an error."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import momentumscan as ms
from momentumscan.bench.planning.configs import read_configs

TABLE = pd.DataFrame({"method": "heavy_ball", "step": [0.04, 0.03, 0.02], "beta": [0.5, 0.25, 0], "start": [3, -1, 2]})
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, _, BODY = CLEAN.partition("\n")
SAME = {
    "a separator after each row but the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "methods as typed": CLEAN.replace("heavy_ball", "Heavy_ball", 1).replace("heavy_ball", "heavy_ball ", 1),
    "semicolons": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": TABLE.to_string(index=False),
    "capitals": CLEAN.upper(),
    "a title and blank rows": "My runs\n\n" + CLEAN.replace("\n", "\n,,,\n"),
    "an index": TABLE.to_csv(),
    "a fraction": CLEAN.replace("0.04", "1/25"),
}


@pytest.fixture(scope="module")
def runs():
    return ms.scan("lrp", "heavy_ball", configs=TABLE)


@pytest.mark.parametrize("style", SAME)
def test_a_file_runs_however_it_was_saved(tmp_path, runs, style):
    (file := tmp_path / "my.csv").write_text(SAME[style], "utf-16" if style == "tabs" else "utf-8")
    found = ms.scan("lrp", "heavy_ball", configs=file)
    assert found[["step", "beta", "start"]].values.tolist() == [[0.04, 0.5, 3], [0.03, 0.25, -1], [0.02, 0, 2]]
    assert_frame_equal(found, runs)


def test_configs_accepts_a_saved_result(tmp_path, runs):
    runs.to_csv(tmp_path / "a.csv")
    runs.to_excel(tmp_path / "a.xlsx", index=False)
    runs.to_parquet(tmp_path / "a.parquet")

    for configs in tmp_path.iterdir():
        assert_frame_equal(ms.scan("lrp", "heavy_ball", configs=configs), runs)
    assert ms.scan("lrp", "heavy_ball", configs=runs[runs.columns[::-1]]).error.equals(runs.error)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"step": 0.5}, "row 0 of configs has step=0.5, but .* give step=0.04: drop the column step"),
        ({"L": [25, 3]}, "row 1 of configs has L=3"),
        ({"problem": "quadratic"}, "has problem=quadratic"),
        ({"method": "nesterov"}, "has the method 'nesterov'"),
        ({"nosie": 0.1}, "Did you mean noise"),
        ({"lr": 0.1}, "unknown parameter in configs"),
    ],
)
def test_configs_rejects_a_column_that_would_have_no_effect(edit, message):
    rows = ms.scan("lrp", "heavy_ball", step_scale=[1, 2])

    with pytest.raises(ValueError, match=message):
        ms.scan("lrp", "heavy_ball", configs=rows.assign(**edit))


def test_configs_accepts_every_table_of_runs_or_tunings():
    axes = {"kappa": [5, 25], "step_scale": [1, 2], "beta": 0.5}
    runs = ms.scan("lrp", "heavy_ball", **axes, seed=[0, 1], relative_noise=1e-3, metrics={"size": abs}, final=True)
    tables = [runs, ms.best_tuning(runs), ms.best_tuning(runs, metric="size"), ms.worst_case("heavy_ball", **axes)]
    tables += [function("lrp", "heavy_ball", **axes) for function in (ms.crosscheck, ms.basins)]
    tables += [ms.benchmark("lrp", "heavy_ball", kappa=[5, 25], tunings=16)]

    for table in tables:
        rerun = ms.scan("lrp", "heavy_ball", configs=table)
        assert_frame_equal(rerun[["kappa", "step", "beta"]], table[["kappa", "step", "beta"]])


def test_configs_selects_starts_by_start_number():
    starts = np.random.default_rng(0).normal(size=(4, 20))
    rows = ms.scan("quadratic", "gd", dim=20, start=starts, kappa=[5, 10]).iloc[[6, 1, 7]].reset_index(drop=True)

    assert_frame_equal(ms.scan("quadratic", "gd", configs=rows, start=starts), rows)
    with pytest.raises(ValueError, match="pass those of the earlier scan"):
        ms.scan("quadratic", "gd", configs=rows)


def test_over_reduces_the_rows_of_configs(runs):
    cells = ms.scan("lrp", "heavy_ball", configs=TABLE, kappa=[25, 10], over="configs")
    assert cells.runs.tolist() == [3, 3] and cells.iterations_mean[0] == runs.iterations.mean()
    with pytest.raises(ValueError, match="none are given"):
        ms.scan("lrp", "heavy_ball", over="configs")


def test_each_method_runs_its_own_rows_and_none_is_lost(tmp_path):
    (file := tmp_path / "my.csv").write_text(CLEAN + "GD,0.01,,5\n")
    both = ms.scan("lrp", ["heavy_ball", "gd"], configs=file)
    assert both.start.tolist() == [3, -1, 2, 5] and both.method.tolist() == ["heavy_ball"] * 3 + ["gd"]
    with pytest.raises(ValueError, match=r"line 5 of .*my\.csv has the method 'GD'"):
        ms.scan("lrp", "heavy_ball", configs=file)
    with pytest.raises(ValueError, match="no row of configs has the method agd"):
        ms.scan("lrp", ["heavy_ball", "gd", "agd"], configs=file)
    with pytest.warns(UserWarning, match="3 rows of configs are left out"):
        assert len(ms.scan("lrp", "gd", configs=both)) == 1


def test_cells_hold_what_the_command_line_takes(tmp_path):
    (file := tmp_path / "my.csv").write_text('step;start;nesterov\npolyak;"(5,-5)";TRUE\n0,5;(1,2);false\n')
    assert read_configs(file).values.tolist() == [["polyak", (5, -5), True], [0.5, (1, 2), False]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "my.csv: the file is empty"),
        ("step,beta\n", "my.csv: it has a header but no rows"),
        ("0.04,0.5\n0.03,0.2\n", "first row must name the parameters"),
        ("step,beta\n0.04,0.5\n0.03,\n0.02,0.1\n", "line 3 of my.csv has no beta"),
        ("step,beta\n0.04,0.5,0.1\n", "line 2 has 3 cells"),
        ("step\n0,04\n0,03\n", "decimal commas"),
        ("step,Step\n0.04,0.5\n", "2 columns are named 'step'"),
        ("step,betta\n0.04,0.5\n", "Did you mean beta"),
        ("step,start\n0.04,(3)\n", "line 2, column 'start', holds '(3)'"),
        ("step;kappa\n1;1,500\n", "decimals or thousands"),
        (CLEAN + "heavy_bal,0.01,0,5\n", "line 5 of my.csv has the method 'heavy_bal'"),
    ],
)
def test_a_bad_file_is_one_line(cli, tmp_path, text, message):
    (tmp_path / "my.csv").write_text(text)
    ran = cli("scan", "lrp", "heavy_ball", "--configs", "my.csv")
    assert ran.status == 2 and message in ran.err and ran.err.count("\n") == 1


def test_no_random_style_is_misread_and_random_bytes_are_one_line(cli, tmp_path):
    random, file = np.random.default_rng(0), tmp_path / "my.csv"
    for trial in range(100):
        table = pd.DataFrame(random.random((random.integers(1, 6), 3)).round(2), columns=["step", "beta", "start"])
        table = table.assign(method="gd").iloc[:, random.permutation(4)[: random.integers(2, 5)]]
        style = {name: str(random.choice([*among])) for name, among in (("sep", ",;\t|"), ("decimal", ".,"))}
        text = random.choice(["", "Title\n", "\n# a note\n"]) + table.to_csv(index=bool(trial % 2), **style)
        file.write_text(text, random.choice(["utf-8", "utf-8-sig", "utf-16"]))
        assert read_configs(file).to_dict("list") == table.to_dict("list"), text
        if trial < 20:
            file.write_bytes(random.bytes(random.integers(1, 200)))
            ran = cli("scan", "lrp", "gd", "--configs", file)
            assert ran.status == 2 and ran.err[:-1].isprintable()
