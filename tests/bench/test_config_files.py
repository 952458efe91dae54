import pandas as pd
import pytest

from momentumscan.bench.planning.configs import read_configs

TABLE = pd.DataFrame({"method": ["gd", "agd"], "step": ["polyak", 0.5], "month": ["2020_01", "2020_02"], "beta": 0.25})


@pytest.mark.parametrize("repeat_count", [1, 100])
@pytest.mark.parametrize("title", ["", "Trial A, Oslo, March, final\n"])
def test_read_configs_returns_the_written_values(tmp_path, title, repeat_count):
    expected = pd.concat([TABLE] * repeat_count)
    (path := tmp_path / "my.csv").write_text(title + expected.to_csv(index=False))
    assert read_configs(path).to_dict("list") == expected.to_dict("list")


def test_read_configs_keeps_a_first_row_without_numbers(tmp_path):
    (path := tmp_path / "my.csv").write_text("method,momentum\ngd,polyak\nagd,0.5\n")
    assert read_configs(path).values.tolist() == [["gd", "polyak"], ["agd", 0.5]]


def test_read_configs_detects_the_separator_when_the_last_column_is_mostly_blank(tmp_path):
    (path := tmp_path / "my.csv").write_text("method,beta\nheavy_ball,0.5\ngd,\nagd,\n")
    assert read_configs(path).method.tolist() == ["heavy_ball", "gd", "agd"]


def test_read_configs_indexes_the_rows_of_a_long_file_by_line(tmp_path):
    (path := tmp_path / "my.csv").write_text("step,beta\n" + "0.5,0.25\n" * 200 + "\n,\n0.1,\n")
    table = read_configs(path)
    assert table.index.tolist() == [*range(2, 202), 204]
    assert table.beta.isna().tolist() == [False] * 200 + [True]


def test_read_configs_rejects_a_spreadsheet_error(tmp_path):
    (path := tmp_path / "my.csv").write_text("step,restart\n0.5,#N/A\n")
    with pytest.raises(ValueError, match="line 2, column 'restart', holds '#N/A'"):
        read_configs(path)
