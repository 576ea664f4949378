"""Payoff tables, however they were saved."""

import csv
import datetime as dt
import io
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from knightian.errors import InputError
from knightian.readers import delimited, limits, payoff_table, read_table
from knightian.readers.export import csv_text

CLEAN = "m,A,Thé\nlow,1200.5,-3\nhigh,0.25,4000\n"
PAYOFFS = {"A": [1200.5, 0.25], "Thé": [-3, 4000]}
LONG = "A,B\n" + "1.5,2\n" * 300


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def payoffs(table):
    return {name: values.tolist() for name, values in table.payoffs.items()}


ROWS = [["m", "A", "Thé"], ["low", 1200.5, -3], ["high", 0.25, 4000]]
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'm,A,Thé\nlow,"1200,5",-3\nhigh,"0,25",4000\n',
    "thousands": 'm,A,Thé\nlow,"1,200.5",-3\nhigh,0.25,"4,000"\n',
    "german thousands": "m;A;Thé\nlow;1.200,5;-3\nhigh;0,25;4.000\n",
    "accounts": "m;A;Thé\nlow;1\u00a0200,50 €;(3)\nhigh;0,25 €;4'000\n",
    "percent": "m,A,Thé\nlow,1200.5,−3\nhigh,25%,4e3\n",
    "title": "Payoffs, by plan\n\n" + CLEAN,
    "padded title": "Payoffs,,\nYear,2024,\n,,\n" + CLEAN,
    "empty rows and columns": ",,,,\n,m,,A,Thé,\n,low,,1200.5,-3,\n\n,high,,0.25,4000,\n,,,,\n",
    "write.csv": '"","m","A","Thé"\n"1","low",1200.5,-3\n"2","high",0.25,4000\n',
    "write.table": '"m" "A" "Thé"\n"1" "low" 1200.5 -3\n"2" "high" 0.25 4000\n',
    "id": "Scenario ID,m,A,Thé\n17,low,1200.5,-3\n4,high,0.25,4000\n",
    "spaces and case": "M, A, Thé\nlow , 1200.5 , -3\nhigh, 0.25, 4000",
    "xlsx": workbook(Notes=[["About this"]], Data=[["Payoffs"], [], *ROWS]),
    "xlsx text": workbook(Data=[*ROWS[:2], ["high", "0.25", "4000"]]),
    "parquet": pd.DataFrame(ROWS[1:], columns=ROWS[0]).to_parquet(),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_table(save, way):
    table = payoff_table(save(SAVED[way], "table.txt"), model="m")
    assert payoffs(table) == PAYOFFS
    assert table.model[1].tolist() == ["low", "high"]
    assert all(a.dtype == np.float64 and a.flags.c_contiguous for a in table.payoffs.values())


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(library):
    table = payoff_table(library.DataFrame({"id": [7, 9], "z": ["1", "2"], **PAYOFFS}), signal="Z")
    assert payoffs(table) == PAYOFFS
    assert (table.signal[0], table.signal[1].tolist()) == ("z", ["1", "2"])


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert payoffs(payoff_table("-", model="m")) == PAYOFFS


@pytest.mark.parametrize(
    "name", ["Café", "成本", "затраты", "€ ≥ µ→∞", "“A”–B ½", "🙂", "ÀÉÎ", "×"]
)
def test_utf8_is_never_taken_for_windows_1252(save, name):
    assert list(payoff_table(save(f"{name},B\n1,2\n3,4\n")).payoffs) == [name, "B"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5,2\n3,4\n", {"column 1": [1.5, 3], "column 2": [2, 4]}),
        ("boom,1,2\nbust,3,4\n", {"column 2": [1, 3], "column 3": [2, 4]}),
        ("scenario,10,20\n1,5,6\n2,7,8\n", {"10": [5, 7], "20": [6, 8]}),
        (",10,20\n1,5,6\n2,7,8\n", {"10": [5, 7], "20": [6, 8]}),
        ("state,10,20\nboom,5,6\nbust,7,8\n", {"10": [5, 7], "20": [6, 8]}),
        ("A,B\n1,2\n", {"A": [1], "B": [2]}),
        ("Plan A\n1.5\n2\n", {"Plan A": [1.5, 2]}),
        ("Title\nA,B\n1,2\n3,4\n", {"A": [1, 3], "B": [2, 4]}),
        ("index,bond\n0.07,0.02\n-0.1,0.02\n", {"index": [0.07, -0.1], "bond": [0.02, 0.02]}),
        ("X,Y\n1,0\n0,1\n", {"X": [1, 0], "Y": [0, 1]}),
        ("state,A\ngood,10\nbad,0\naverage,5\n", {"A": [10, 0, 5]}),
        ("A\tB\n1.234\t2.345\n3.456\t4.567\n", {"A": [1.234, 3.456], "B": [2.345, 4.567]}),
    ],
)
def test_header_and_ids(save, text, expected):
    assert payoffs(payoff_table(save(text))) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A,B\n1,2\n\n3,\n", "row 4, column 'B': the value is missing"),
        ("Title\n\nA,B\n1,2\nx,4\n5,6\n", "row 5, column 'A': 'x' is not a number"),
        ("A,B\n1,NaN\n3,4\n", "row 2, column 'B': the value is missing"),
        ("A,B\nNA,NA\n3,4\n5,6\n", "row 2, column 'A': the value is missing"),
        ("A,B\n1,2\n3,inf\n", "row 3, column 'B'"),
        ("A,B\nEUR,USD\n1,2\n3,4\n", "row 2, column 'A': 'EUR'"),
        ("A,B,A\n1,2,3\n", "row 1: the column name 'A' is repeated, in columns 1 and 3"),
        ('A,B\n"1,234",2\n5,6\n', "row 2, column 'A': '1,234' is ambiguous"),
        ("A;B\n1.234;2\n5;6\n", "row 2, column 'A': '1.234' is ambiguous"),
        ("A;B\n1,5;2\n2.5;6\n", "row 3, column 'A'.*different decimal marks"),
        ("A,B\n$1,2\n€5,6\n", "row 3, column 'A'.*one currency"),
        ("A\n1,5\n3,25\n", "decimal commas"),
        ("A,B\n1,2\n3,4,5\n6,7\n8,9\n1,1\n", "row 3, column 3"),
        (LONG + "1,2,3\n", "row 302, column 3"),
        (LONG + "1,2,3,4\n", "row 302 has 4 cells"),
        ("id,A\n1,1\n2,3\n,4\n", "row 4 is the total"),
        (LONG + "1\n", "row 302, column 'B'"),
        (LONG + '"1,2\n', "row 302 opens a quote"),
        (LONG + "450,600\n", "row 302 is the total"),
        ("id,A,B\n1,1,2\n2,3,4\nTotal,4,6\n", "row 4, column 'id': 'Total'"),
        ("10,20\n" + "1.5,2.5\n" * 9, "names or data"),
        ("A,B\n", "no rows"),
        (workbook(S=[["A", "B"]]), "no rows"),
        ("", "empty"),
        (bytes(range(256)), "not text"),
        (b"PK\x03\x04 broken", "cannot be read as an xlsx"),
        (workbook(One=ROWS, Two=ROWS), "several sheets: 'One', 'Two'"),
        (workbook(S=[["A", "B"], [1, 2], ["=A2", "=B2"]]), "row 3, column A: the formula"),
        (workbook(S=[["A", "B"], [1, 2], ["#N/A", "#N/A"]]), "row 3, column A: .* error"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_tables_name_the_place_and_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        payoff_table(save(content))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["None", "NA"], ["None", "NA"]),
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["TRUE", "false"], [True, False]),
        (["WAHR", "FALSCH"], [True, False]),
        (["P1D", "P2D"], ["P1D", "P2D"]),
        (["2024-13-01", "2024-12-01"], ["2024-13-01", "2024-12-01"]),
        (["9:30:00", "23:00:00"], [dt.time(9, 30), dt.time(23)]),
        (["9:30:00", "36:00:00"], [dt.timedelta(hours=9.5), dt.timedelta(1.5)]),
        (["PT90M", "P1D"], [dt.timedelta(hours=1.5), dt.timedelta(1)]),
        (['"-1 day, 23:00:00"', "2 days"], [dt.timedelta(hours=-1), dt.timedelta(2)]),
        (["12", "-3"], [12, -3]),
        (["0.5", "2"], [0.5, 2]),
    ],
)
def test_labels(save, cells, expected):
    path = save("z,A\n" + "".join(f"{cell},1\n" for cell in cells))
    assert payoff_table(path, signal="z").signal[1].tolist() == expected


def test_weights_priors_and_notes(save):
    path = save("Plans\n\nm,w,p,A,B,C\na,1,0.2,1,2,3\na,0,0.2,4,5,6\nb,2,0.8,7,8,9\n")
    table = payoff_table(path, actions=["b", "A"], model="M", weight="w", prior="p")
    assert list(payoffs(table).items()) == [("B", [2, 5, 8]), ("A", [1, 4, 7])]
    assert (table.weight.tolist(), table.prior.tolist()) == ([1, 0, 2], [0.2, 0.2, 0.8])
    for part in ("3 rows", "2 actions: 'B', 'A'", "1 title row", "left out: 'C'"):
        assert part in " ".join(table.notes)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("a,1,1\nb,-1,2", {"weight": "w"}, "row 3, column 'w': the weight is negative"),
        ("a,0,1\nb,0,2", {"weight": "w"}, "every weight is zero"),
        ("a,1,1\nb,0,2", {"weight": "w"}, "row 3, column 'w'.*model 'b'"),
        ("a,1,1\na,2,2", {"prior": "w"}, "row 3, column 'w'.*prior 2 here but 1"),
        ("a,1,1\n,2,2", {}, "row 3, column 'm': the value is missing"),
        ("a,1,1", {"prior": "w", "model": None}, "needs `model`"),
        ("a,1,1", {"signal": "z"}, "no column 'z'. Its columns are 'm', 'w', 'A'"),
        ("a,1,1", {"weight": "w", "actions": ["w"]}, "named twice"),
    ],
)
def test_bad_options(save, rows, options, message):
    with pytest.raises(InputError, match=message):
        payoff_table(save("m,w,A\n" + rows), **{"model": "m", **options})


def test_limits(save, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "rows", 299)
    with pytest.raises(InputError, match="300 rows, and the limit is 299"):
        payoff_table(save(LONG))


def test_a_missing_extra_says_what_to_install(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r'python-calamine.*pip install "\.\[excel\]"'):
        payoff_table(save(SAVED["xlsx"]))


def test_a_csv_imports_nothing_heavy(save):
    code = (
        "import sys; from knightian.readers import payoff_table; payoff_table(sys.argv[1]);"
        "print({'scipy', 'jax', 'xarray', 'polars', 'python_calamine'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, save(LONG)]).strip() == b"set()"


def test_read_table(save):
    frame = read_table(save("shop;n;x;day\n007;1;2,5;NA\n\n12;2;;Mon\n"), text_columns=["Shop"])
    assert frame["shop"].tolist() == ["007", "12"]
    assert frame["day"].tolist() == ["NA", "Mon"]
    assert frame["n"].dtype == np.int64
    np.testing.assert_equal(frame["x"].to_numpy(), [2.5, np.nan])


def test_exported_csv_holds_no_formula():
    frame = pd.DataFrame({"=a": ["=1+1", "@x", "-3", "a\r=b"], "b": [-1.5, 0.1 + 0.2, 3, 0]})
    assert list(csv.reader(io.StringIO(csv_text(frame), newline=""))) == [
        ["'=a", "b"],
        ["'=1+1", "-1.5"],
        ["'@x", repr(0.1 + 0.2)],
        ["-3", "3.0"],
        ["a\n'=b", "0.0"],
    ]
    assert frame.iloc[0, 0] == "=1+1"


@pytest.mark.parametrize("written", ",;\t|")
@pytest.mark.parametrize("opened", ",;\t|")
def test_exported_text_stays_text_under_another_separator(written, opened):
    cells = [
        f"x{mark}{gap}{sign}1+1{mark}"
        for mark in ",;\t|\n"
        for gap in ("", " ", '"')
        for sign in "=+-@"
    ]
    text = csv_text(pd.DataFrame({"a": "ok", "b;=c": cells}), written)
    seen = [cell for row in csv.reader(io.StringIO(text), delimiter=opened) for cell in row]
    assert [cell for cell in seen if cell.lstrip(' "').startswith(tuple("=+-@"))] == []
    back = pd.read_csv(io.StringIO(text), sep=written).iloc[:, 1]
    assert back.str.replace("'", "").tolist() == cells


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["% café", "£m", "$ Größe", "€", "×", "§°±"])
def test_the_first_character_does_not_sway_the_encoding(save, name, encoding):
    table = payoff_table(save(f"{name};b\n7,5 €;2\n4,5 €;5\n".encode(encoding)))
    assert payoffs(table) == {name: [7.5, 4.5], "b": [2, 5]}


def test_every_digit_of_a_number_is_read(save):
    values = [1e-18, *np.random.default_rng(0).normal(size=50)]
    text = "A\n" + "\n".join(np.format_float_positional(value) for value in values)
    assert payoffs(payoff_table(save(text))) == {"A": values}


@pytest.mark.parametrize("typed", ["2,5", "2.5", " 2,50 € "])
def test_a_workbooks_numbers_ignore_the_text_beside_them(save, typed):
    cells = [1.234, typed, 1.125, 7]
    for source in (save(workbook(S=[["A"], *zip(cells)])), pd.DataFrame({"A": cells})):
        assert payoffs(payoff_table(source)) == {"A": [1.234, 2.5, 1.125, 7]}


@pytest.mark.parametrize("lost", ["#DIV/0!", "=A2"])
@pytest.mark.parametrize("prefix", [b"", b"x:"])
def test_a_lost_cell_matters_only_in_a_column_that_is_read(save, lost, prefix):
    plain = zipfile.ZipFile(io.BytesIO(workbook(S=[["A", "B"], [1, 2], [3, lost], [5, 7]])))
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for part in plain.namelist():
            xml = plain.read(part)
            if prefix and "worksheets/" in part:
                xml = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x=")
            archive.writestr(part, xml)
    path = save(stream.getvalue())
    assert payoffs(payoff_table(path, actions=["A"])) == {"A": [1, 3, 5]}
    with pytest.raises(InputError, match=r"row 3, column B: the (formula|cell shows an error)"):
        payoff_table(path)


def test_an_id_after_other_columns_is_left_out_and_said_to_be(save):
    table = payoff_table(save("m,draw,A,id\na,1,5,11\na,2,6,12\nb,3,7,13\n"), model="m")
    assert payoffs(table) == {"A": [5, 6, 7]}
    assert "Columns left out: 'draw', 'id'." in table.notes


def test_a_no_break_space_does_not_split_a_model(save):
    table = payoff_table(save("m,A\nlow\u00a0rate,1\nlow rate,2\n"), model="m")
    assert set(table.model[1]) == {"low rate"}


def test_an_accent_late_in_a_long_file(save):
    text = "m,A\n" + "plain,1\n" * 50_000 + "café,2\n"
    for encoding in ("utf-8", "cp1252"):
        assert payoff_table(save(text.encode(encoding)), model="m").model[1][-1] == "café"


@pytest.mark.parametrize("rows", [199, 200, 201])
def test_rows_at_the_edge_of_a_chunk(save, monkeypatch, rows):
    monkeypatch.setattr(delimited, "_CHUNK_CELLS", 200)
    text = "A;B\n" + "1,125;2\n0,5;2\n" * 50 + "1;2\n" * (rows - 100)
    table = payoff_table(save(text + "1.000,5;3\n"))
    assert table.payoffs["A"][[0, -1]].tolist() == [1.125, 1000.5]
    for tail in ("1;2;3\n", "1;2;3;4\n", "1;2;;4\n"):
        with pytest.raises(InputError, match=f"row {rows + 2}"):
            payoff_table(save(text + tail))
