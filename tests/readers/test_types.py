"""A frame gives its own result from every format, whatever its columns hold."""

import datetime as dt
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from pytest import approx

import knightian as kn

NOON = pd.Timestamp("2024-06-01 12:00")
HOUR = np.timedelta64(1, "h")


def minutes(rng, rows):
    return pd.to_timedelta(rng.integers(-200_000, 200_000, rows), "min").as_unit(
        rng.choice(["ms", "us", "ns"])
    )


def words(*choices):
    return lambda rng, rows: rng.permutation(np.resize(choices, rows))


# How to make each kind of column, and a score that only a value of that kind gets right.
KINDS = {
    "real": (lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-20, 9), lambda x: x),
    "whole": (lambda rng, n: rng.integers(-9, 10**6, n), lambda x: x % 7),
    "nullable": (lambda rng, n: pd.array(rng.integers(0, 9, n), "Int64"), lambda x: x // 2),
    "truth": (lambda rng, n: rng.random(n) < 0.3, lambda x: 1.0 if x else -2.0),
    "text": (words("NA", "None", "Thé, noir", "a;b", 'say "hi"', "成本"), len),
    "code": (words("007", "010", "12"), len),
    "category": (lambda rng, n: pd.Categorical(words("lo", "high")(rng, n)), len),
    "level": (lambda rng, n: pd.Categorical(rng.integers(1, 4, n)), lambda x: x * x),
    "date": (lambda rng, n: (NOON + minutes(rng, n)).date, lambda x: pd.Timestamp(x).day_of_year),
    "moment": (lambda rng, n: NOON + minutes(rng, n), lambda x: 1.0 * (x > NOON.to_datetime64())),
    "zoned": (
        lambda rng, n: (NOON + minutes(rng, n)).tz_localize("UTC").tz_convert("America/New_York"),
        lambda x: x.hour + x.utcoffset().total_seconds(),
    ),
    "duration": (minutes, lambda x: x / HOUR),
    "short": (lambda rng, n: minutes(rng, n) % pd.Timedelta("1D"), lambda x: x.total_seconds()),
    "clock": (lambda rng, n: (NOON + minutes(rng, n)).time, lambda x: x.hour * x.minute),
}
# Nothing uses these, so they may hold anything.
UNUSED = {
    "gaps": lambda rng, n: np.where(rng.random(n) < 0.5, np.nan, 1.5),
    "remark": lambda rng, n: np.resize(np.array(["1,5", None, "2.5", "see above"], object), n),
}


def as_xlsx(frame, path):
    """Excel has no zones, so those go as text. pandas would write durations as bare numbers."""
    book = openpyxl.Workbook()
    book.active.append(list(frame))
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
        book.active.append([str(x) if getattr(x, "tzinfo", None) else x for x in row])
    book.save(path)
    return path


def as_polars(frame, path=None):
    return pl.read_parquet(io.BytesIO(frame.to_parquet()))


def as_polars_csv(frame, path):
    as_polars(frame).with_columns(pl.col(pl.Duration).dt.to_string()).write_csv(path)
    return path


FORMATS = {
    "pandas": lambda frame, path: frame,
    "csv": lambda frame, path: frame.to_csv(path, index=False) or path,
    "semicolons": lambda frame, path: frame.to_csv(path, sep=";", decimal=",") or path,
    "xlsx": as_xlsx,
    "parquet": lambda frame, path: frame.to_parquet(path) or path,
    "polars": as_polars,
    "polars csv": as_polars_csv,
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("form", FORMATS)
def test_random_frames_give_their_own_result_in_every_format(seed, form, tmp_path):
    rng = np.random.default_rng(seed)
    rows, makers = rng.integers(6, 150), {k: make for k, (make, _) in KINDS.items()} | UNUSED
    kept = [
        name for name in rng.permutation(list(makers)).tolist() if not seed or rng.random() < 0.6
    ]
    frame = pd.DataFrame({name: makers[name](rng, rows) for name in kept})
    frame["weight"] = rng.uniform(1, 2, rows)
    source = FORMATS[form](frame, tmp_path / "table")
    table = kn.Draws(source)
    for name in KINDS.keys() & kept:
        score = KINDS[name][1]
        problem = kn.Problem(
            prior={(name, "weight"): table},
            utility=lambda score=score, name=name, **row: score(row[name]) * row["weight"],
        )
        expected = np.mean(
            [score(x) * w for x, w in zip(frame[name], frame["weight"], strict=True)]
        )
        assert kn.evaluate(problem).value == approx(expected, rel=1e-9, abs=0), name


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"real", "whole", "date"}))
@pytest.mark.parametrize("form", FORMATS)
def test_a_rule_from_a_file_knows_the_frames_own_signals(kind, form, tmp_path):
    signals = pd.Series(KINDS[kind][0](np.random.default_rng(1), 20)).drop_duplicates()[:2]
    frame = pd.DataFrame({"z": signals, "A": [1.5, 0], "B": [0, 1.5]}).reset_index(drop=True)
    problem = kn.Problem.from_table(
        FORMATS[form](frame, tmp_path / "table"), signal="z", exact=True
    )
    solution = kn.solve(problem)
    assert [solution.decide(z=z)["action"] for z in signals] == ["A", "B"]


@pytest.mark.parametrize("slip", ["FLASE", "NA", "0"])
def test_one_slip_does_not_make_false_true(tmp_path, slip):
    (path := tmp_path / "t.csv").write_text(f"x,kept\n1,TRUE\n2,FALSE\n3,{slip}\n4,FALSE\n")
    with pytest.raises(kn.InputError, match=f"row 4, column 'kept': '{slip}' is no truth value"):
        kn.Problem(prior=path, utility=lambda kept: 1.0 if kept else 0.0)


def test_a_lone_polars_series_keeps_its_zone():
    times = pl.Series([dt.datetime(2024, 1, 1, 9)]).dt.replace_time_zone("Asia/Tokyo")
    assert (
        kn.evaluate(kn.Problem(prior={"t": kn.Finite(times)}, utility=lambda t: t.hour)).value == 9
    )


def test_nanoseconds_are_not_rounded_away():
    spans = kn.Finite(np.array([1, 4], "m8[ns]"))
    problem = kn.Problem(prior={"t": spans}, utility=lambda t: t / pd.Timedelta(1, "ns"))
    assert kn.evaluate(problem).value == 2.5


def test_durations_are_options_and_are_printed_as_durations():
    spans = np.array([1, 3], "m8[D]").astype("m8[ns]")
    problem = kn.Problem(
        prior={"wait": kn.Finite(spans)},
        actions={"allow": kn.Choice(spans)},
        utility=lambda allow, wait: (allow - wait) / HOUR,
    )
    solution = kn.solve(problem, kn.KL(xi=50))
    assert solution.decide() == {"allow": dt.timedelta(3)}
    assert "chance that wait = 3 days " in str(solution)


def test_netcdf_tells_durations_from_numbers_of_days(tmp_path):
    stay = "draw", np.array([1.0, 3.0]), {"units": "days"}
    wait = "draw", np.array([2, 4], "m8[h]").astype("m8[ns]")
    xr.Dataset({"stay": stay, "wait": wait}).to_netcdf(tmp_path / "d.nc", engine="h5netcdf")
    problem = kn.Problem(prior=tmp_path / "d.nc", utility=lambda stay, wait: stay + wait / HOUR)
    assert kn.evaluate(problem).value == 5


@pytest.mark.parametrize("day", ["2024-01-02", dt.date(2024, 1, 2), np.datetime64("2024-01-02")])
def test_a_files_date_may_be_asked_for_in_any_form(day, tmp_path):
    (path := tmp_path / "t.csv").write_text("day,A,B\n2024-01-01,3,0\n2024-01-02,0,3\n")
    solution = kn.solve(kn.Problem.from_table(path, signal="day", exact=True))
    assert solution.decide(day=day) == {"action": "B"}


@pytest.mark.parametrize("words", ["PRAWDA FAŁSZ", "SANT FALSKT", "TOSI EPÄTOSI", "ИСТИНА ЛОЖЬ"])
def test_a_spreadsheets_truth_values_in_its_own_language(tmp_path, words):
    yes, no = words.split()
    (path := tmp_path / "t.csv").write_text(f"open;x\n{yes};1\n{no};5\n", encoding="utf-8")
    problem = kn.Problem(prior=path, utility=lambda open, x: x if open else 0)
    assert kn.evaluate(problem).value == pytest.approx(0.5)
