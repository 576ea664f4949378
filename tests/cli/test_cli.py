"""`knightian solve` and `knightian demo`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import knightian as kn
from knightian.cli import demo, main

COMMAND = [sys.executable, "-m", "knightian"]
MODEL = """\
import knightian as kn
import numpy as np
from scipy import stats
print("chatter")
problem = kn.Problem({})
"""
FILES = {
    "risky.csv": "state,A,B\nbad,0,4\ngood,10,4\n",
    "five.csv": "A,w\n-3,0.05\n0.5,0.2\n1,0.3\n2,0.35\n6,0.1\n",
    "layers.csv": "m,A\na,0\na,4\nb,1\nb,2\n",
    "signal.csv": "m,z,w,p,a,b\na,a,3,.8,1,0\na,b,1,.8,1,0\nb,a,1,.2,0,1\nb,b,3,.2,0,1\n",
    "costs.csv": "usual,new\n16000,21000\n16000,21000\n",
    "effects.csv": "new,usual\n1.1,1\n1.5,1\n",
    "newsvendor.py": MODEL.format(
        "prior={'d': kn.Finite([10, 20])}, actions={'q': kn.Interval(0, 30)},"
        "utility=lambda q, d: 3 * np.minimum(q, d) - q"
    ),
    "square.py": MODEL.format("prior={'x': stats.norm()}, utility=lambda x: -x**2"),
    "simulated.py": MODEL.format("prior={'x': lambda rng: rng.normal()}, utility=lambda x: x"),
    "unbounded.py": MODEL.format(
        "prior={'r': kn.Finite([0.2, -0.1])}, actions={'a': kn.Interval(0, np.inf)},"
        "utility=lambda a, r: a * r"
    ),
    "broken.py": "x = 1\n1 / 0\n",
    "empty.py": "",
}
PSA = "--costs costs.csv --effects effects.csv --wtp 20000"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.fixture
def solved(capsys):
    def run(line):
        assert main(["solve", *line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run


def test_json(solved):
    found = solved("risky.csv --xi1 5 --exact")
    assert (found["value"], found["error"], found["decision"]) == (4, 0, {"action": "B"})
    assert found["gap"] == approx(0)
    assert (found["bayes"]["value"], found["bayes"]["decision"]) == (5, {"action": "A"})
    assert "tipping_point" not in found


def test_no_doubt_gives_bayes_and_its_tipping_point(solved, capsys):
    found = solved("risky.csv --exact")
    assert (found["decision"], found["ambiguity"]) == ({"action": "A"}, None)
    point = found["tipping_point"]["ambiguity"]
    assert (point["xi"], point["decision"]) == (approx(12.1630347633), {"action": "B"})
    # At the weights (0.6, 0.4), A is worth 4.
    assert point["radius"] == approx(0.6 * np.log(1.2) + 0.4 * np.log(0.8))
    assert main(["solve", "risky.csv", "--exact"]) == 0
    assert "12.163" in capsys.readouterr().out


def test_a_choice_that_never_tips_is_shown_with_its_nearest_reversal(solved, capsys):
    Path("close.csv").write_text("A,plan B\n0,-1\n50,52\n103,100\n")
    found = solved("close.csv --exact")
    assert found["tipping_point"] == {"ambiguity": None}
    reversal = {"radius": approx(0.0520068, abs=1e-7), "error": 0, "decision": {"action": "plan B"}}
    assert found["nearest_reversal"] == reversal
    assert main(["solve", "close.csv", "--exact"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert text.index("No tipping point") < text.index("Nearest reversal") < text.index("0.05201")
    assert "any amount" not in text
    assert "--relative-to 'plan B'" in text
    # Against that comparator, the ball that tips the decision is the one that reverses it.
    assert main(["solve", "close.csv", "--exact", "--relative-to", "plan B"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "a radius of 0.05201" in text
    assert "--relative-to" not in text


@pytest.mark.parametrize(
    ("table", "options", "said", "unsaid"),
    [
        ("A,B\n0,4\n10,4\n", "", "Nearest reversal", "--relative-to"),
        ("A,B\n0,4\n10,3\n", "--mixed", "Nearest reversal", "--relative-to"),
        ("A,B\n5,4\n10,8\n", "--minimize", "better in any scenario", "Nearest reversal"),
        ("z,A,B\nx,5,4\nx,9,8\ny,1,2\ny,3,5\n", "--signal z", "--relative-to", "any amount"),
    ],
)
def test_what_is_said_beside_the_tipping_point(table, options, said, unsaid, capsys):
    Path("own.csv").write_text(table)
    assert main(["solve", "own.csv", "--exact", *options.split()]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert said in text
    assert unsaid not in text


@pytest.mark.parametrize("line", ["layers.csv --model m", "newsvendor.py", "square.py"])
def test_no_tipping_point_is_not_an_error(line, capsys):
    assert main(["solve", *line.split()]) == 0
    assert "No tipping point in ambiguity" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("doubt", "value"),
    [
        ("--xi1 2", 0.7261325953),
        ("--phi2 KL --radius2 0.15", 0.5675426930),
        ("--phi1 chi2 --xi1 2", 0.8673611111),
        ("--phi1 Chi-Square --radius1 0.15", 0.5800116824),
        ("--phi1 BURG --xi1 2", 0.2365349773),
        ("--phi1 hellinger --xi1 2", 0.4700224325),
        ("--phi1 cressie-read:3 --xi1 2", 0.9099168527),
        ("--phi1 tv --xi1 2", -1.1),
        ("--phi1 TotalVariation --radius1 0.15", 0.4),
        ("--phi1 cvar:0.4", 0.25),
        ("--xi1 0", -3),
        ("--xi1 inf", 1.55),
    ],
)
def test_divergences(solved, doubt, value):
    assert solved(f"five.csv --weight w --exact {doubt}")["value"] == approx(value, abs=1e-9)


@pytest.mark.parametrize(
    ("line", "value", "decision"),
    [
        ("layers.csv --model M --xi1 1 --xi2 2 --exact", 1.2736528538, {"action": "A"}),
        ("risky.csv --actions b", 4, {"action": "B"}),
        ("risky.csv --actions A,B --minimize --xi1 0", 4, {"action": "B"}),
        ("risky.csv --relative-to best --xi1 0", -4, {"action": "A"}),
        ("risky.csv --relative-to best --xi1 0 --mixed", -2.4, {"action": {"A": 0.6, "B": 0.4}}),
        (PSA, 5000, {"action": "new"}),
        (f"{PSA} --xi1 5000", 4000, {"action": "usual"}),
        (f"{PSA} --parameters p.csv --relative-to usual", 1000, {"action": "new"}),
        ("newsvendor.py --xi1 10", 20.5663301, {"q": 12.3104906}),
    ],
)
def test_options(solved, line, value, decision):
    Path("p.csv").write_text("efficacy\n0.2\n0.7\n")
    found = solved(line)
    assert found["value"] == approx(value)
    assert found["decision"] == {name: approx(action) for name, action in decision.items()}


@pytest.mark.parametrize("amounts", ["20000,10000,50000", "20000 10000 50000", "2e4, 1e4 5e4"])
def test_several_amounts_to_pay(solved, capsys, amounts):
    rows = "1,usual,16000,1", "1,new,21000,1.1", "2,usual,16000,1", "2,new,21000,1.5"
    Path("psa.csv").write_text("\n".join(["sim,strategy,cost,qaly", *rows]))
    found = solved(f"psa.csv --wtp {amounts}")
    assert found["value"] == approx(5000)
    assert [(own["wtp"], own["value"], own["decision"]["action"]) for own in found["by_wtp"]] == [
        (20000, approx(5000), "new"),
        (10000, approx(-6000), "usual"),
        (50000, approx(44000), "new"),
    ]
    assert main(["solve", "psa.csv", "--wtp", *amounts.split()]) == 0
    assert "10,000 usual 20,000 new 50,000 new" in " ".join(capsys.readouterr().out.split())


def test_a_rule_is_a_list_of_cases(solved):
    found = solved("signal.csv --model m --signal z --weight w --prior p --exact --xi1 1")
    assert found["decision"] == [{"observed": {"z": z}, "decision": {"action": z}} for z in "ab"]
    assert [case["decision"]["action"] for case in found["bayes"]["decision"]] == ["a", "a"]


def test_an_infinite_error_is_null(solved):
    draws = pd.DataFrame({"A": np.random.default_rng(0).normal(size=1000)})
    draws.to_csv("draws.csv", index=False)
    assert solved("draws.csv --xi1 0.05")["error"] is None


def test_a_robust_answer_stands_where_bayes_has_none(solved):
    found = solved("unbounded.py --xi1 0.1")
    assert (found["decision"], found["bayes"]["value"]) == ({"a": approx(0.2310490602)}, None)


def test_sampling_options(solved):
    def run(options):
        return solved(f"simulated.py --xi1 2 {options}")

    few, precise = run("--max-draws 1e3 --seed 1"), run("--tolerance 0.005")
    assert few == run("--max-draws 1000 --seed 1") != run("--max-draws 1000 --seed 2")
    assert few["error"] > 0.02 > 0.007 > precise["error"] > abs(precise["value"] + 0.25) / 2


def test_save_and_report(solved):
    solved("risky.csv --xi1 5 --save s.json --report r.html")
    assert kn.load("s.json").decide() == {"action": "B"}
    assert "<html" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Give a FILE"),
        ("missing.csv", 2, "Cannot read missing.csv"),
        ("missing.py", 2, "Cannot read missing.py"),
        ("layers.csv --actions m", 2, "row 2, column 'm'"),
        ("risky.csv --xi1 -1", 2, "--xi1: xi cannot be negative"),
        ("risky.csv --xi1 nan", 2, "NaN"),
        ("risky.csv --xi1 much", 2, "--xi1"),
        ("risky.csv --xi1 1 --xi1 2", 2, "twice"),
        ("risky.csv --xi1 1 --radius1 1", 2, "not both"),
        ("risky.csv --xi1 1 --xi2 1", 2, "one layer"),
        ("risky.csv --phi2 chi2 --xi1 1", 2, "Add --xi2 or --radius2"),
        ("risky.csv --phi1 cvar:0.1 --xi1 1", 2, "Leave out --xi1"),
        ("risky.csv --phi1 cvar", 2, "cvar:0.05"),
        ("risky.csv --phi1 cvar:2", 2, "at most 1"),
        ("risky.csv --phi1 kl:2 --xi1 1", 2, "takes no number"),
        ("risky.csv --phi1 wasserstein --xi1 1", 2, "must be kl"),
        ("risky.csv --wtp 20.000", 2, "thousands separators"),
        ("--wtp 1 risky.csv", 2, "put it before --wtp"),
        ("risky.csv --wtp 0", 2, "no column of costs"),
        ("risky.csv --costs costs.csv", 2, "--costs does not apply"),
        ("five.csv", 2, "column 'w' looks like each row's probability"),
        (f"{PSA} 30,000", 2, "thousands separators"),
        (f"{PSA} 30 000", 2, "thousands separators"),
        (f"{PSA},-1", 2, "0 or more"),
        ("risky.csv --max-draws 100", 2, "--max-draws does not apply"),
        ("risky.csv --seed -1", 2, "seed"),
        ("risky.csv --unknown", 2, "--unknown"),
        ("risky.csv --save ./risky.csv", 2, "overwrite"),
        ("risky.csv --save out --report ./out", 2, "same file"),
        ("risky.csv --save no/s.json", 2, "no folder"),
        ("newsvendor.py --minimize", 2, "--minimize does not apply"),
        ("--costs costs.csv --wtp 1", 2, "needs --effects"),
        ("--costs - --effects - --wtp 1", 2, "only once"),
        (f"{PSA} --mixed", 2, "--mixed does not apply"),
        (f"{PSA} --report effects.csv", 2, "overwrite"),
        ("broken.py", 2, "broken.py, line 2: ZeroDivisionError"),
        ("empty.py", 2, "defines no `problem`"),
        ("square.py --xi1 1.9", 3, ""),
        ("unbounded.py", 3, ""),
    ],
)
def test_a_failure_is_one_message(line, status, message, capsys):
    assert main(["solve", *line.split()]) == status
    printed = capsys.readouterr()
    (said,) = printed.err.replace("chatter\n", "").splitlines()
    assert (printed.out, said.startswith("knightian: "), message in said) == ("", True, True)
    assert {name: Path(name).read_text() for name in FILES} == FILES


def test_a_link_to_an_input_is_not_overwritten():
    Path("link.json").symlink_to("risky.csv")
    assert main(["solve", "risky.csv", "--save", "link.json"]) == 2


@pytest.mark.parametrize("line", ["--version", "--help", "solve --help", "decide -h", "demo -h"])
def test_help_is_ascii(line, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(line.split())
    assert b"knightian" in capsys.readouterr().out.encode("ascii")


def test_standard_input_in_an_ascii_locale():
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    table = "A,Thé\x1b[2J\n0,4\n10,4\n".encode()
    done = subprocess.run([*COMMAND, "solve", "-"], input=table, env=plain, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "xi = 12.163" in done.stdout.decode("ascii")
    assert b"\x1b" not in done.stdout


def test_a_closed_pipe_is_quiet():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*COMMAND, "solve", "risky.csv"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_interrupt_is_quiet():
    Path("slow.py").write_text(
        "import signal, time\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "print('started', flush=True)\ntime.sleep(60)"
    )
    with subprocess.Popen([*COMMAND, "solve", "slow.py"], stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


@pytest.mark.parametrize("doubt", [[], ["--xi1", "5"]])
def test_a_plain_table_loads_nothing_heavy(doubt):
    code = (
        "import sys; from knightian.cli import main; main();"
        "print({'scipy', 'jax', 'matplotlib', 'clevercsv'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, "solve", "risky.csv", *doubt])
    assert printed.splitlines()[-1] == b"set()"


def test_the_demos_posterior_fits_the_open_days():
    days, draws = demo.history(), demo.posterior().columns
    assert len(days) == 765 - 5
    means = days.groupby("weekday")["steak"].transform("mean")
    assert draws["rate"].mean(0) == approx(
        means.groupby(days["weekday"]).mean()[list(demo.WEEKDAYS)].to_numpy(), rel=0.01
    )
    shapes = np.linspace(5, 20, 200)[:, None]
    fits = stats.nbinom.logpmf(days["steak"], shapes, shapes / (shapes + means.to_numpy())).sum(1)
    assert abs(draws["shape"].mean() - shapes[fits.argmax(), 0]) < draws["shape"].std() / 2


def test_demo(capsys):
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert "ddop" in text
    rows = {line[:3]: line.split()[-2:] for line in text.splitlines()}
    bayes, robust = np.array([rows[day] for day in demo.WEEKDAYS], int).T

    draws, demand = demo.posterior().columns, np.arange(300)
    shape = draws["shape"][:, None, None]
    chances = stats.nbinom.pmf(demand, shape, shape / (shape + draws["rate"][..., None]))
    fractile = 1 - demo.COST / demo.PRICE
    assert bayes.tolist() == (chances.mean(0).cumsum(-1) < fractile).sum(-1).tolist()

    def value(plan):
        profit = demo.PRICE * np.minimum(plan[:, None], demand) - demo.COST * plan[:, None]
        outer, inner = demo.AMBIGUITY.xi, demo.MISSPECIFICATION.xi
        risks = -inner * np.log((chances * np.exp(-profit / inner)).sum(-1).mean(-1))
        return -outer * special.logsumexp(-risks / outer)

    steps = np.r_[np.eye(7), -np.eye(7)]
    assert all(value(robust) > value(robust + step) for step in steps)
