"""A table gives the same numbers however it was saved, or else a message that names the cause."""

import bz2
import gzip
import io
from importlib.resources import files

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn import datasets
from sklearn.datasets import dump_svmlight_file

from momentumscan.problems import lasso, logistic, quadratic
from momentumscan.problems.data import files as readers
from momentumscan.problems.data import tables
from momentumscan.problems.data.tables import read_table

TABLE = pd.DataFrame({"height, m": [1.5, -0.25, 1234.5, 2], "n": [3, 0, 1, 7], "y": [0.5, 1, -2, 4]})
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
SEMICOLONS = TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
BODY = CLEAN.partition("\n")[2]
LIBSVM = "0.5 1:1.5 2:3\n1 1:-0.25\n-2 1:1234.5 2:1\n4 1:2 2:7\n"
ARFF = (
    "% made up\n@RELATION a\n@attribute 'height, m' real\n@attribute n {0,1,3,7}\n@attribute y numeric\n@data\n" + BODY
)
VARIANTS = {
    "ARFF": ARFF,
    "R's write.table": '"a" "b" "y"\n' + TABLE.set_axis(["w", "x", "y", "z"]).to_csv(sep=" ", header=False, quoting=2),
    "R's, unquoted": "a\tb\ty\n" + TABLE.set_axis(range(1, 5)).to_csv(sep="\t", header=False),
    "NumPy's header of two lines": "# made by me\n# a b y\n" + BODY.replace(",", " ") + "# the end\n",
    "NumPy's header and a remark": "# a,b,y\n# in metres, on 5 May\n" + BODY.replace(",", " "),
    "a long title between spaces": "The survey of last year\na b y\n" + BODY.replace(",", " "),
    "an index saved twice": pd.read_csv(io.StringIO(TABLE.to_csv())).to_csv(index=False),
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "bars": TABLE.to_csv(index=False, sep="|"),
    "aligned": TABLE.set_axis(["a", "b", "y"], axis=1).to_string(index=False),
    "NumPy's header": "# a b y\n" + BODY.replace(",", " "),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and no header": "\ufeff" + BODY,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Survey, 2024\n\n" + CLEAN,
    "a title with a cell for each column": "Trial A, Oslo, March\n" + CLEAN,
    "two such titles, with numbers": "Trial A, Oslo, 2024\nSite 1, ward B, 7\n" + CLEAN.replace(",y", ",z"),
    "padded title": "Survey of 2024;;\n;;\n" + SEMICOLONS,
    "title and no header": "Survey\n" + BODY,
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "spaces": "a, b, y\n" + BODY.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index": TABLE.to_csv(),
    "numbered header and index": TABLE.set_axis(range(3), axis=1).to_csv(),
    "numbered features": TABLE.set_axis([0, 1, "y"], axis=1).to_csv(index=False),
    "typeset minus": CLEAN.replace("-", "−"),
    "LIBSVM": LIBSVM,
    "LIBSVM from Windows": "\ufeff# a comment\n\n" + LIBSVM.replace("\n", " \r\n"),
}


def assert_equals_table(problem):
    np.testing.assert_array_equal(np.column_stack(problem.data), TABLE)


@pytest.mark.parametrize("name", VARIANTS)
def test_read_table_accepts_text_variants(tmp_path, name):
    (tmp_path / "data").write_bytes(VARIANTS[name].encode())
    assert_equals_table(lasso(tmp_path / "data"))


def test_load_samples_accepts_arrays_frames_and_binary_files(tmp_path):
    features, y, written = TABLE.iloc[:, :2], TABLE.y, io.BytesIO()
    dump_svmlight_file(features, y, written)  # with indices from 0
    (tmp_path / "a.bz2").write_bytes(bz2.compress(written.getvalue()))
    TABLE.to_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", TABLE.to_numpy())
    pairs = [(features, y), [features.to_numpy(), y.tolist()], (scipy.sparse.csr_matrix(features), TABLE[["y"]])]
    for source in (TABLE, TABLE.to_numpy(), TABLE.astype(str), TABLE.convert_dtypes(), *pairs, *tmp_path.iterdir()):
        assert_equals_table(lasso(source))
    assert_equals_table(lasso(features, target=y))
    assert_equals_table(lasso(TABLE.assign(who=list("abcd"))[["y", "height, m", "who", "n"]], "y", drop="who"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b,y\n1,2,3\n\n4,,6\n", {}, "line 4, column 'b', is missing"),
        ("a,b,y\n1,2,3\n4,5,\n6,7,8\n", {}, "line 3, column 'y', is missing"),
        ("a,b,y\n1,NA,3\n4,5,6\n", {}, "line 2, column 'b', is missing"),
        ("a,b,y\n1,inf,3\n4,5,6\n", {}, "line 2, column 'b', is infinite"),
        ("a,b,y\n1,red,3\n4,blue,6\n", {}, "line 2, column 'b', holds 'red'.*drop="),
        ("a,b,y\nm,kg,s\n1,2,3\n4,5,6\n", {}, "line 2, column 'a', holds 'm'"),
        ("1,two,3\n4,5,6\n7,8,9\n", {}, "line 1.*column 2 holds 'two' above numbers.*header="),
        ("1,two,3\n4,5,6\n7,8,9\n", {"header": False}, "line 1, column '2', holds 'two'"),
        ("a,,y\n1,5,3\n4,5,9\n", {"header": True}, "column 2 has no name"),
        ("a,y\n1,5,3\n4,5,9\n", {"header": True}, "line 2 has 3 cells"),
        ('a,b,y\n1,"x,3\n4,z,6\n7,"w,9\n1,v,2\n', {"drop": "b"}, "quotation marks from line 2"),
        (",a,y\n0,1,2\n1,3,4\nTotal,4,6\n", {}, "line 4 is labelled 'Total'"),
        ("id,a,y\nu,1,2\nv,3,4\nTotal:,4,6\n", {"drop": "id"}, "line 4 is labelled 'Total:'"),
        ("a,id,y\n1,u,2\n3,v,7\n2,Mean,4.5\n1.4,SD,3.5\n", {"drop": "id"}, "line 4 is labelled 'Mean'"),
        ("id,a,y\nu,1,2\nv,3,4\nw,0.1,9\n,4.1,15\n", {"drop": "id"}, "line 5 holds the sums or means"),
        ("id,a,y\nu,1,2\nv,3,4\nw,8,9\nMittel,4,5\n", {"drop": "id"}, "line 5 holds the sums or means"),
        ("a,y\n2020_01,1\n2020_02,2\n", {}, "line 2, column 'a', holds '2020_01'"),
        ("a,y\n1,1\n#DIV/0!,#DIV/0!\n2,2\n", {}, r"line 3, column 'a', is missing \(#DIV/0!\)"),
        (LIBSVM.replace("1234.5", "12_34"), {}, "line 3.*is not LIBSVM"),
        (ARFF + "1,'3,4\n", {}, "line 11 has an unmatched quotation mark"),
        ("a;y\n950;1\n1.200;2\n", {}, "line 3, column 'a', holds 1.200.*decimals or thousands"),
        (ARFF.replace("1234.5", "1234,5"), {}, "line 9 has 4 cells"),
        (ARFF.replace("1234.5", "?"), {}, "line 9, column 'height, m', is missing"),
        (ARFF + "{0 1}\n", {}, "line 11 is sparse ARFF"),
        ("1,,3\n4,5,6\n7,8,9\n", {}, "line 1, column '2', is missing"),
        ("a,b,y\n1,2,3\n4,5\n6,7,8\n", {}, "line 3 has 2 cells"),
        ("a,b,y\n1,2,3\n4,5,5,6\n6,7,8\n", {}, "line 3 has 4 cells.*decimal commas"),
        ("a,y\n1,5,2,5\n3,5,4,5\n", {}, "line 1 has 2 cells.*decimal commas"),
        ("a;y\n1,234;1\n5;2\n", {}, "line 2, column 'a', holds 1,234.*decimals or thousands"),
        ("a;y\n1,5;1\n1.234;2\n", {}, "holds 1,5, but line 3.*one decimal mark"),
        ("0,1,2\n4,5,6\n7,8,9\n", {}, "line 1.*header or data"),
        ("a,a,y\n1,2,3\n", {}, "2 columns are named 'a'"),
        ("Target,a,b\n1,2,3\n", {}, "may be 'Target' or the last column, 'b'.*target="),
        ("a,b,y\n", {}, "no rows"),
        ("\n", {}, "empty"),
        ("y\n1\n2\n", {}, "two columns"),
        ("a,b,y\n1,0.1,3\n4,0.1,6\n5,0.1,7\n", {"standardise": True}, "constant column.*'b'"),
        ("a,b,y\n1,2,3\n", {"target": "z"}, "target='z' is not a column. The columns are a, b, y"),
        ("a,b,y\n1,2,3\n", {"drop": ["c"]}, "drop='c' is not a column"),
        ("a,b,y\n1,2,3\n", {"drop": "y", "target": "y"}, "is the target"),
        ("a,y\n1,2\n", {"drop": "a"}, "no features"),
        ("Survey\n" + LIBSVM, {}, "line 1, 'Survey', is not LIBSVM"),
        (LIBSVM.replace("1234.5", "1234,5"), {}, "line 3.*decimal points"),
        (LIBSVM + "1 999999999:1\n", {}, "the maximum is 5,000 columns"),
    ],
)
def test_read_table_error_names_the_cause(tmp_path, text, options, message):
    (tmp_path / "my.csv").write_text(text)
    with pytest.raises(ValueError, match=f"my.csv.*{message}"):
        lasso(tmp_path / "my.csv", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_read_table_decodes_column_names(tmp_path, encoding):
    (tmp_path / "my.csv").write_text("Größe in €,é,y\n1,2,3\n4,6,5\n", encoding)
    assert lasso(tmp_path / "my.csv", "größe in €", drop="é").data[1].tolist() == [1, 4]


def test_read_table_finds_the_table_in_a_workbook(tmp_path):
    with pd.ExcelWriter(file := tmp_path / "my.xlsx") as book:
        pd.DataFrame([["Survey of 2024"]]).to_excel(book, sheet_name="Data", header=False, index=False)
        TABLE.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
        TABLE.assign(n=[3, None, 1, 7]).to_excel(book, sheet_name="Draft", index=False)
    assert_equals_table(lasso(file, sheet="data"))
    for sheet, message in [(None, "Data, Draft.*sheet="), ("Draft", "row 3, column 'n', is missing"), ("x", "not in")]:
        with pytest.raises(ValueError, match=message):
            lasso(file, sheet=sheet)
    TABLE.to_excel(file, index=False)
    assert_equals_table(lasso(file))


def write_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "=1+1"])
@pytest.mark.parametrize(
    ("make_rows", "cell"),
    [
        (lambda error: [["a", "b"], [1, 2], [error, error], [5, 3]], "row 3, column 'a'"),
        (lambda error: [["a", "b"], [1, 2], [5, 3], [error, error]], "row 4, column 'a'"),
        (lambda error: [[error, error], [1, 2], [5, 3]], "cell A1"),
        (lambda error: [["a", "b"], [1, 2, error], [5, 3, error]], "cell C2"),
        (lambda error: [[1, 2, error], [5, 3, error]], "cell C1"),
        (lambda error: [["Survey"], [None, "a", "b"], [error, 1, 2], [error, 5, 3]], "cell A3"),
    ],
)
def test_read_table_names_an_error_cell_of_a_workbook(tmp_path, error, make_rows, cell):
    reason = "formula with no cached value" if error.startswith("=") else error
    with pytest.raises(ValueError, match=f"{cell}.*{reason}"):
        lasso(write_workbook(tmp_path / "my.xlsx", make_rows(error)))


def test_read_table_ignores_error_cells_in_a_dropped_column(tmp_path):
    path = write_workbook(tmp_path / "my.xlsx", [["a", "y", "ratio"], [1, 2, "#DIV/0!"], [5, 3, "=B3/A3"]])
    assert np.column_stack(lasso(path, drop="ratio").data).tolist() == [[1, 2], [5, 3]]


def test_read_arff_accepts_quotes_spaces_and_comments(tmp_path):
    (path := tmp_path / "my.arff").write_text(
        "@relation r\n"
        '@attribute "dose, mg" numeric\n'
        "@attribute rating { no , 'very good', 'it\\'s 5%' }\n"
        "@data\n1,no\n2,'very good'\n  % a comment, indented\n3 , no \n4, 'it\\'s 5%' % a remark\n5,\t\"very good\"\n"
    )
    sheet = read_table(path, None, ())
    assert sheet.get_numbers(["dose, mg"]).ravel().tolist() == [1, 2, 3, 4, 5]
    assert sheet.get_labels("rating").tolist() == ["no", "very good", "no", "it's 5%", "very good"]


@pytest.mark.parametrize(
    ("name", "load"), [("iris", datasets.load_iris), ("breast_cancer", datasets.load_breast_cancer)]
)
def test_read_table_matches_the_loaders_of_scikit_learn(name, load):
    actual = lasso(files("sklearn.datasets.data") / f"{name}.csv").data
    np.testing.assert_array_equal(np.column_stack(actual), np.column_stack(load(return_X_y=True)))


@pytest.mark.parametrize("classes", ["0101", "abab"])
def test_is_header_accepts_wavelengths_beside_a_target_name(tmp_path, classes):
    rows = "".join(f"0.{index + 1},0.5,0.{index * index},{label}\n" for index, label in enumerate(classes))
    (file := tmp_path / "my.csv").write_text("400,410,420,class\n" + rows)
    assert logistic(file, positive=classes[1], drop="410").data[0].shape == (4, 2)


@pytest.mark.parametrize(
    "first", ["2019,2020,2021", "2021,2015,1990", "400,410,420", "400.5,407.25,octane", "9017,9003,9120", "0,1,2"]
)
def test_read_table_rejects_an_ambiguous_first_row(tmp_path, first):
    (file := tmp_path / "my.csv").write_text(f"Survey\n{first}\n{BODY}")
    with pytest.raises(ValueError, match=r"line 2.*header=true or header=false"):
        lasso(file)
    assert_equals_table(lasso(file, header=True))
    if "octane" not in first:
        assert len(lasso(file, header=False).data[1]) == 5


def make_random_file(random):
    """Return a table, a file of it in a random style, and whether that has a header of numbers."""

    def choose(*choices):
        return choices[random.integers(len(choices))]

    rows, columns = choose(random.integers(6, 30), 120), random.integers(2, 7)
    table = (random.normal(size=(rows, columns)) * 10.0 ** random.integers(3, size=columns)).round(choose(0, 1, 3, 9))
    table[0, 0] += not table[:, :-1].any()
    separator, mark, quote = choose(*",,;;\t| "), choose(".", ".", ","), choose("", "", '"')
    words = [f"{choose('x', 'Größe ', 'LEVEL_')}{index}".replace(" ", "_") for index in range(columns)]
    numbers = choose(range(2001, 2010), range(4000, 5000, 25), range(columns) if columns > 2 else range(1990, 1999))
    names = choose(None, words, words, [*map(str, numbers)][:columns], [*map(str, numbers[: columns - 1]), "class"])
    quote = '"' if separator == mark else quote
    cells = [[quote + repr(x).removesuffix(".0").replace(".", mark) + quote for x in row] for row in table.tolist()]
    labels = choose("", "", "pandas", "R") if names is words and separator != " " else ""
    if labels:
        cells = [[f'"{index + 1}"', *row] for index, row in enumerate(cells)]
    lines = [[""] * (labels == "pandas") + [f'"{name}"' if quote else name for name in names]] if names else []
    delimiter, end = separator + choose("", "", " "), choose("", "", separator)
    lines = [delimiter.join(row) + end for row in lines + cells]
    for _ in range(choose(0, 0, 2)):
        lines.insert(random.integers(len(lines) + 1), choose("", "  ", separator * (columns - 1)))
    title = choose([], [], ["Survey"], ["Survey of 2024", ""], ["Survey, by site", "Made: 2024-01-05"], ["# a note"])
    title = [line for line in title if len(line.split(separator)) != columns]  # or it would be a header
    text = choose("\n", "\r\n", "\r").join([*title, *lines, ""])
    return table, text.encode(choose("utf-8", "utf-8-sig", "utf-16", "cp1252")), bool(names) and names is not words


def test_read_table_never_misreads_a_random_style(tmp_path, count=200):
    random, file, rejected_count = np.random.default_rng(0), tmp_path / "my.csv", 0
    for _ in range(count):
        table, written, numbered = make_random_file(random)
        file.write_bytes(written)
        for header in [None, True] if numbered else [None]:
            try:
                actual = np.column_stack(lasso(file, header=header).data)
            except ValueError as error:
                assert "line " in str(error), written
                rejected_count += not (numbered and "header=" in str(error))
            else:
                assert np.array_equal(actual, table), written
    assert rejected_count < 0.15 * count


@pytest.mark.parametrize("separator", ",\t ;")
@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("7 8 9", None),
        ("\n7 8 9", None),
        ('"7" 8 9', None),
        ("7 nan 9", "line 302, column 'b', is missing"),
        ("7 8 9 10", "line 302 has 4 cells"),
        ("7 8", "line 302 has 2 cells"),
        ("7 8_0 9", "line 302, column 'b', holds '8_0'"),
        ("7 8 9#", "line 302, column 'y', holds '9#'"),
    ],
)
def test_read_table_validates_the_last_line_of_a_long_file(tmp_path, separator, last_line, message):
    table = np.random.default_rng(0).normal(size=(300, 3))
    text = pd.DataFrame(table, columns=list("aby")).to_csv(index=False, sep=separator, lineterminator="\n")
    (file := tmp_path / "my.csv").write_text(text + last_line.replace(" ", separator))
    if message:
        with pytest.raises(ValueError, match=message):
            lasso(file)
    else:
        np.testing.assert_array_equal(np.column_stack(lasso(file).data), np.r_[table, [[7, 8, 9]]])


LONG_TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).round(4), columns=["größe", "b", "y"])
LONG_TABLE.insert(0, "id", [f"site {index}, left" for index in range(300)])


@pytest.mark.parametrize("title", ["", "Survey\n\n", "Trial A, Oslo, March, 2024\n"])
@pytest.mark.parametrize(
    "style",
    [{}, {"sep": ";", "decimal": ",", "encoding": "cp1252"}, {"sep": "\t", "index": True}, {"sep": " "}],
)
def test_read_table_parses_a_regular_long_file_with_pandas(tmp_path, monkeypatch, title, style):
    text = title + LONG_TABLE.to_csv(**{"index": False} | style) + "\n"
    (path := tmp_path / "my.csv.gz").write_bytes(gzip.compress(text.encode(style.get("encoding", "utf-8-sig"))))
    monkeypatch.delattr(tables, "detect_text_layout")  # which the slow path calls
    np.testing.assert_array_equal(np.column_stack(lasso(path, drop="id").data), LONG_TABLE.iloc[:, 1:])


@pytest.mark.parametrize(
    ("last_lines", "message"),
    [
        ("# u;1;2;3\n", None),
        ("Total;1;2;3\n", "line 302 is labelled 'Total'"),
        ("u;1;2\n", "line 302 has 3 cells"),
        ("u;1.200;2;3\n", "line 302, column 'a', holds 1.200"),
        ("u;1,200;2;3\n", "line 302, column 'a', holds 1,200"),
        ('"u;1;2;3\n"v;1;2;3\n', "quotation marks from line 302"),
        ('"u\nv";1;2;3\nw;1;;3\n', "line 304, column 'y', is missing"),
    ],
)
def test_read_table_checks_what_pandas_accepts(tmp_path, last_lines, message):
    (path := tmp_path / "my.csv").write_text("id;a;y;c\n" + "u;1;5;3\nv;4;2;3\n" * 150 + last_lines)
    if message:
        with pytest.raises(ValueError, match=message):
            lasso(path, drop=["id", "c"])
    else:
        assert lasso(path, drop=["id", "c"]).data[1].tolist() == [5, 2] * 150


def iterate_valid_files():
    """Yield a name, the bytes of a valid file, and the problem's argument that takes it."""
    matrix = scipy.sparse.coo_array(np.diag([1.0, 2, 3]))
    for name, write in {
        "data.xlsx": lambda file: TABLE.to_excel(file, index=False),
        "data.parquet": TABLE.to_parquet,
        "data.npy": lambda file: np.save(file, TABLE.to_numpy()),
        "data.csv": lambda file: file.write(CLEAN.encode()),
        "data.csv.gz": lambda file: file.write(gzip.compress(CLEAN.encode(), mtime=0)),
        "data.arff": lambda file: file.write(ARFF.encode()),
        "data.svm": lambda file: file.write(LIBSVM.encode()),
        "matrix.npz": lambda file: scipy.sparse.save_npz(file, matrix.tocsr(), compressed=False),
        "matrix.mtx": lambda file: scipy.io.mmwrite(file, matrix),
        "matrix.npy": lambda file: np.save(file, matrix.toarray()),
        "spectrum.npy": lambda file: np.save(file, matrix.data),
    }.items():
        write(file := io.BytesIO())
        yield name, file.getvalue(), name.partition(".")[0]


@pytest.mark.filterwarnings("ignore")
def test_corrupt_file_gives_a_one_line_error_with_its_name(tmp_path, count=12):
    random = np.random.default_rng(0)
    for name, valid, argument in iterate_valid_files():
        for trial in range(count):
            index, noise = random.integers(len(valid)), random.bytes(random.integers(1, 300))
            corrupted = [noise, valid[:index] + noise, valid[:index] + noise[:1] + valid[index + 1 :]][trial % 3]
            (tmp_path / name).write_bytes(corrupted)
            try:
                (lasso if argument == "data" else quadratic)(**{argument: tmp_path / name})
            except ValueError as error:
                assert name in str(error), corrupted
                assert str(error).isprintable(), corrupted
                assert len(str(error)) < 500, corrupted
                assert "pickle" not in str(error)
            else:
                assert corrupted != noise  # corruption can produce another valid file


def test_read_table_limits_the_decompressed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_TEXT_BYTES", 10_000)
    (tmp_path / "my.csv.gz").write_bytes(gzip.compress(BODY.encode() * 1000))
    with pytest.raises(ValueError, match=r"over 10\.0 kB of text"):
        lasso(tmp_path / "my.csv.gz")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame({"a": [1, None], "y": [0, 1]}, ["ann", "bo"]), {}, "row bo, column 'a', is missing"),
        (pd.DataFrame({"a": [1, 2], "y": ["yes", None]}), {}, "row 1, column 'y', is missing"),
        (pd.DataFrame({"a": pd.date_range("2024", periods=2), "y": [0, 1]}), {}, "column 'a', holds"),
        ((np.ma.masked_equal([[1], [-99]], -99), [0, 1]), {}, "row 1, column '0', is missing"),
        (([1, 2, 3], [0, 1]), {}, "3 rows, but the target"),
        (([1, 2, 3], ["no", "yes", "Yes"]), {"positive": "yes"}, "differ only in letter case"),
        ("any.csv", {"header": 0}, "header must be true or false"),
        (([1, 2], [1, 1]), {}, "two classes"),
        (([1, 2, 3, 4, 5], ["no", "yes", "no", "yse", "yes"]), {}, "3 classes.*yse in row 3.*positive="),
        (([1, 2], [0, 1]), {"positive": "yes"}, "whose classes are 0, 1"),
        (([0, 0], [0, 1]), {}, "every feature is 0"),
        ({"a": 1}, {}, "data must be"),
        ("absent.csv", {}, "no file"),
    ],
)
def test_load_samples_error_names_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        logistic(data, **options)


def test_read_matrix_sums_repeated_entries_of_a_general_matrix(tmp_path):
    entries = "2 2 6\n1 1 3\n2 1 1\n1 2 0.5\n2 2 4\n1 2 0.5\n1 1 1\n"
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n" + entries)
    assert quadratic(matrix=tmp_path / "a.mtx").data.tolist() == [[4, 1], [1, 4]]


@pytest.mark.parametrize("entry", ["1 1 1 500", "1 1.5", "1 1", "1.0 1 1"])
def test_read_matrix_names_a_line_with_invalid_fields(tmp_path, entry):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n% note\n2 2 2\n2 2 1\n{entry}\n")
    with pytest.raises(ValueError, match=f"line 5, '{entry}', must be 'row column value'"):
        quadratic(matrix=tmp_path / "a.mtx")


def test_read_matrix_rejects_two_values_on_a_line_of_an_array(tmp_path):
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix array real general\n1 1\n1 500\n")
    with pytest.raises(ValueError, match="line 3"):
        quadratic(matrix=tmp_path / "a.mtx")


@pytest.mark.parametrize("change_case", [str.lower, str.upper])
def test_read_matrix_accepts_a_banner_in_any_case(tmp_path, change_case):
    (tmp_path / "a.mtx").write_text(change_case("%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 1\n2 2\n"))
    assert quadratic(matrix=tmp_path / "a.mtx").data.tolist() == [[1, 0], [0, 1]]
