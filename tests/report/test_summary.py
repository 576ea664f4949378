"""What `print(solution)` says."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knightian as kn

DATA = Path(__file__).parents[2] / "examples" / "data"
E1 = pd.DataFrame({"A": [0, 10], "B": [4, 4]})


def said(solution):
    return " ".join(str(solution).split())


def test_b3_is_split_between_the_doubts():
    problem = kn.Problem(
        prior={"theta": stats.norm(1, 1)},
        likelihood={"w": lambda theta: stats.norm(theta, 2)},
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, w: a * w - a**2 / 2,
    )
    text = said(kn.solve(problem, kn.KL(xi=1), kn.KL(xi=2)))
    assert "robust Bayes a 0.250 1.000" in text
    assert "trust 0.500000 cost of ambiguity 0.250000 cost of misspecification 0.125000" in text


def test_a6_a_radius_gives_its_penalty():
    problem = kn.Problem(prior={"u": kn.Finite([0, 1])}, utility=lambda u: u)
    assert "ξ = 1.06" in said(kn.solve(problem, kn.KL(radius=0.1)))


def test_d2_a_lottery_is_suggested_and_then_shown():
    urn = pd.DataFrame({"red": [1, 0], "black": [0, 1]})
    pure, mixed = (kn.Problem.from_table(urn, exact=True, mixed=own) for own in (False, True))
    assert "lottery over the options would do better by 0.12" in said(kn.solve(pure, kn.KL(xi=1)))
    assert "action[red] 50.0%" in said(kn.solve(mixed, kn.KL(xi=1)))


def test_losses_keep_their_sign_and_the_baseline_is_named():
    problem = kn.Problem.from_table(E1, exact=True, minimize=True, relative_to="best")
    text = said(kn.solve(problem, kn.KL(xi=0)))
    assert "loss at full trust 2 cost of ambiguity 2 robust loss 4" in text
    assert "regret" in text


def test_a_psa_opens_with_the_familiar_figures():
    problem = kn.Problem.from_psa(DATA / "savi_cost.csv", DATA / "savi_effect.csv", 10000)
    text = said(kn.solve(problem, kn.KL(xi=4000)))
    places = [text.index(x) for x in ("ICER", "5,054.99", "5,569.19", "1,064.4", "Decision")]
    assert places == sorted(places)


def test_few_rows_a_posterior_and_a_fitted_rule_are_pointed_out():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"A": rng.normal(size=1000), "day": np.arange(1000) % 3})
    text = said(kn.solve(kn.Problem.from_table(table[["A"]]), kn.KL(xi=0.01)))
    assert "± unknown" in text
    assert "rests on about 1 of the 1,000 rows" in text
    signalled = kn.Problem.from_table(table.assign(B=0.0), signal="day")
    assert "cross-validated" in said(kn.solve(signalled))
    assert "is a posterior" in said(kn.solve(signalled.given(day=1), kn.KL(xi=5)))


def test_it_survives_a_bayes_problem_with_no_optimum():
    problem = kn.Problem(
        prior={"r": kn.Finite([0.2, -0.1])},
        actions={"a": kn.Interval(0, np.inf)},
        utility=lambda a, r: a * r,
    )
    text = said(kn.solve(problem, kn.KL(xi=0.1)))
    assert "a 0.231" in text
    assert "none to compare" in text


def test_labels_cannot_drive_the_terminal_or_the_notebook():
    table = E1.set_axis(["\x1b[2J<b>x", "two\nlines\u202e"], axis=1)
    problem = kn.Problem.from_table(table, exact=True)
    solution = kn.solve(problem, kn.KL(xi=5))
    for result in (solution, kn.tipping_point(problem, "ambiguity"), kn.frontier(problem)):
        assert all(line.isprintable() for line in str(result).split("\n"))
    assert "<b>" not in solution._repr_html_()


def test_a_loaded_solution_prints_what_was_saved_and_cannot_plot(tmp_path):
    solution = kn.solve(kn.Problem.from_table(E1, exact=True), kn.KL(xi=5))
    solution.save(tmp_path / "saved.json")
    loaded = kn.load(tmp_path / "saved.json")
    assert str(loaded) == str(solution)
    for call in (loaded.plot, lambda: loaded.report(tmp_path / "report.html")):
        with pytest.raises(kn.InputError, match="loaded solution"):
            call()


def test_a_table_is_summarised_without_the_slow_libraries():
    code = """if True:
        import sys, pandas as pd, knightian as kn
        problem = kn.Problem.from_table(pd.DataFrame({"A": [0, 10], "B": [4, 4]}))
        str(kn.solve(problem, kn.KL(xi=5))), str(kn.tipping_point(problem, "ambiguity"))
        print({"scipy", "jax", "matplotlib"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def shop(**words):
    return kn.Problem(
        prior={"rate": kn.Finite([2, 4])},
        likelihood={"d": lambda rate: kn.Finite([0, rate]), "sky": kn.Finite(["wet", "dry"])},
        actions={"q": kn.Interval(0, 4)},
        utility=lambda q, d: q * d - q**2 / 2,
        **words,
    )


WORDS = {"utility_name": "profit", "unit": "€", "descriptions": {"d": "demand", "q": "loaves"}}


def test_a_problems_own_words_survive_changes_and_saving(tmp_path):
    problem = shop(**WORDS)
    for other in (problem, problem.given(sky="wet"), problem.replace(utility=lambda q, d: q * d)):
        solution = kn.solve(other, misspecification=kn.KL(xi=30))
        text = said(solution)
        assert all(own in text for own in ("Profit, in €", "robust profit", "loaves", "demand"))
        solution.save(tmp_path / "saved.json")
        assert vars(kn.load(tmp_path / "saved.json").origin.words) == WORDS
    assert problem.replace(unit="$").unit == "$"
    fewer = problem.replace(likelihood=None, utility=lambda q, rate: q * rate)
    assert fewer.descriptions == {"q": "loaves"}


def test_a_psa_keeps_its_unit_at_another_price():
    problem = kn.Problem.from_psa(DATA / "savi_cost.csv", DATA / "savi_effect.csv", 10000)
    assert "paying £30,000 a unit" in said(kn.solve(problem.replace(unit="£").at_wtp(30000)))


@pytest.mark.parametrize(("unit", "sure"), [(None, False), ("utils", False), ("euros", True)])
def test_only_an_amount_is_called_a_sure_amount(unit, sure):
    assert ("sure amount" in said(kn.solve(shop(unit=unit), kn.KL(xi=5)))) == sure


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({"descriptions": {"rat": "mean"}}, "'rat'"),
        ({"descriptions": ["demand"]}, "must map names"),
        ({"descriptions": {"d": 3}}, "must be some text"),
        ({"unit": ""}, "unit must be some text"),
    ],
)
def test_bad_words_are_refused(words, message):
    with pytest.raises(kn.InputError, match=message):
        shop(**words)


def test_a_tiny_holding_is_not_shown_as_none_and_a_frontier_has_every_part():
    chances = np.r_[0.0002, np.full(6, 0.9998 / 6)]
    problem = kn.Problem(
        prior={"r": kn.Finite(np.eye(7, 8), chances)},
        actions={"w": kn.Simplex(list("abcdefgh"))},
        utility=lambda w, r: np.log(r @ w),
    )
    text = said(kn.solve(problem))
    assert "w[a] 0.02% w[b] 16.7%" in text
    assert "Nothing goes to w[h]." in text
    assert all(f"w[{name}]" in str(kn.frontier(problem, [None, 5])) for name in "abcdefgh")
