"""What the page and the summary state is true, whole and in the reader's words."""

import html
import itertools
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knightian as kn
from knightian.analysis import path as paths
from knightian.report import effort, pictures

E1 = pd.DataFrame({"A": [0, 10], "B": [4, 4]})
FLOODS = np.r_[np.zeros(475), np.linspace(100, 700, 25)]
WALLS = pd.DataFrame({"No wall": FLOODS, "Low wall": 18 + 0.4 * FLOODS})
WALLS = WALLS.sample(frac=1, random_state=0, ignore_index=True)


def said(solution):
    return " ".join(str(solution).split())


@pytest.fixture
def read(tmp_path):
    """The text of each section and view of a solution's page, by its id. All but the notes are the
    "client"."""

    def read_page(solution):
        solution.report(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text("utf-8").partition("<main>")[2]
        page = page.partition("</main>")[0].replace('"view home" id="', '"view" id="home" old="')
        found = re.split(r'<(?:section|details|div class="view") id="([\w-]+)"[^>]*>', page)[1:]
        texts = (
            " ".join(html.unescape(re.sub("<[^>]*>", " ", own)).split()) for own in found[1::2]
        )
        parts = dict(zip(found[::2], texts, strict=True))
        return parts | {"client": " ".join(v for k, v in parts.items() if k != "notes")}

    return read_page


def two_risks(other):
    """The bet pays x + y, on average 1, against a sure 0."""
    return kn.Problem(
        likelihood={"x": kn.Finite([0.5, 1.5]), "y": kn.Finite([-other, other])},
        actions={"bet": kn.Choice(["yes", "no"])},
        utility=lambda bet, x, y: (x + y) * (bet == "yes"),
    )


def test_a_reversal_says_which_odds_it_may_change(read):
    text = read(kn.solve(two_risks(3), misspecification={"x": kn.KL(xi=1)}))["reversal"]
    assert "No change in the odds of x alone reverses" in text
    assert "The smallest change to any of the odds" in text
    assert "any scenario" not in text
    text = read(kn.solve(two_risks(3), misspecification={"y": kn.KL(xi=9)}))["reversal"]
    assert "The smallest change to the odds of y alone" in text
    assert "y averages -1.00, not 0.00" in text
    text = read(kn.solve(two_risks(0.1), misspecification={"x": kn.KL(xi=1)}))["reversal"]
    assert "No other choice does better in any scenario" in text
    assert "odds of y alone are off" in said(kn.nearest_reversal(two_risks(3), {"y": kn.KL}))


def counting(**more):
    return kn.Problem(
        likelihood={"calls": stats.poisson(3), "noise": kn.Finite([-1, 1]), **more},
        observed=["calls", *more],
        actions={"staff": kn.Interval(0, 100)},
        utility=lambda staff, calls, noise: -((staff - calls - noise) ** 2),
    )


def test_counts_of_negligible_chance_are_left_out_and_no_others(read):
    last = int(stats.poisson(3).isf(1e-6))
    solution = kn.solve(counting(), misspecification={"noise": kn.KL(xi=5)})
    assert re.findall(r"calls = (\d+)", said(solution)) == list(map(str, range(last + 1)))
    page = read(solution)
    assert f" {last} {last}.00 {last}.00 Other values of calls are left out" in page["advice"]
    assert "one in a million" in said(solution)
    frame = kn.frontier(counting(), misspecification=[None]).to_frame()
    assert list(frame.filter(like="staff")) == [f"staff at calls={k}" for k in range(last + 1)]


def test_a_rare_label_and_a_count_that_the_worst_case_fears_keep_their_rows():
    text = said(kn.solve(counting(day=kn.Finite(["usual", "strike"], [1 - 1e-7, 1e-7]))))
    assert text.count("day = strike") == text.count("day = usual") > 12
    # Tilting a Poisson by exp(calls) multiplies its mean by e.
    problem = counting().replace(utility=lambda staff, calls: -calls - (staff - 1) ** 2)
    text = said(kn.solve(problem, misspecification=kn.KL(xi=1)))
    assert int(re.findall(r"calls = (\d+)", text)[-1]) == stats.poisson(3 * np.e).isf(1e-6)


def test_an_atom_has_a_bar_of_its_own(read):
    problem = kn.Problem.from_table(WALLS, minimize=True)
    page = read(kn.evaluate(problem, "Low wall", kn.KL(xi=50)))
    weights = np.exp(WALLS["Low wall"] / 50)
    feared = weights[WALLS["Low wall"] == 18].sum() / weights.sum()
    assert f"exactly 18 95% {feared:.0%}" in page["home"]
    assert "rests on about" in page["advice"]
    assert "chi-square" in page["notes"]
    assert "chi-square" not in page["client"]


def test_at_full_trust_the_choice_is_drawn_with_its_error_and_no_worst_case(read):
    page = read(kn.solve(kn.Problem.from_table(WALLS, minimize=True)))
    assert "the loss of No wall the model exactly 0 95%" in page["home"]
    assert not re.search("worst case|Low wall", page["home"])
    assert "the loss of Low wall the model the worst case" in page["view-13-0"]
    error = float(re.search(r"loss is 20 \(give or take (\d\.?\d?)\)", page["advice"])[1])
    assert error == pytest.approx(1.96 * stats.sem(FLOODS), rel=0.25)
    assert re.search(r"Between levels \d+ and \d+ \(penalty", page["levels"])
    assert not re.search("KL|radius", page["client"])


def test_a_tipping_point_is_between_the_levels_at_which_the_map_changes(read):
    page = read(kn.solve(kn.Problem.from_table(E1, exact=True)))
    last, first = re.search(r"Between levels (\d+) and (\d+)", page["levels"]).groups()
    assert "Choose A." in page[f"view-{last}-0"]
    assert "Choose B." in page[f"view-{first}-0"]


@pytest.mark.parametrize(("baseline", "name"), [("best", "the best action"), ("B", "B")])
def test_relative_figures_are_called_so(read, baseline, name):
    solution = kn.solve(kn.Problem.from_table(E1, exact=True, relative_to=baseline), kn.KL(xi=20))
    page = read(solution)
    assert f"Value relative to {name}. Higher" in page["options"]
    assert "the actual payoff of A averages" in page["advice"]
    assert f"Value relative to {name} value at full trust" in said(solution)


def test_the_client_is_told_of_a_lottery_without_its_keyword(read):
    urn = pd.DataFrame({"red": [1, 0], "black": [0, 1]})
    page = read(kn.solve(kn.Problem.from_table(urn, exact=True), kn.KL(xi=1)))
    assert "lots among the options would do better by 0.12" in page["sources"]
    assert "mixed" not in page["client"]
    assert "mixed=True" in page["notes"]


def test_a_lotterys_map_is_of_a_named_chance(read):
    table = pd.DataFrame({"m": list("aabb"), "red": [2, 1.5, 0, 0.1], "black": [0, 0.1, 1, 1.2]})
    problem = kn.Problem.from_table(table, model="m", exact=True, mixed=True)
    page = read(kn.solve(problem, kn.KL(xi=1)))
    assert re.search(r"Each figure shows: the chance of (red|black), in %", page["levels"])
    assert "Choose red." in page["view-0-0"]
    assert "action[" not in page["client"]


def test_a_fitted_rule_is_explained_and_bisected_in_few_solves(read, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.tile(np.arange(14), 6), "A": rng.normal(1, 2, 84), "B": 0})
    solves = counted_solves(monkeypatch)
    page = read(kn.solve(kn.Problem.from_table(table, signal="shop"), kn.KL(xi=5)))
    assert "Tried on data that it had not seen" in page["sources"]
    assert "the rule changes in 1 of its 14 cases" in page["levels"]
    assert not re.search(r"cross-validated|\de[+-]\d", page["client"])
    assert len(solves) < 35


def counted_solves(monkeypatch):
    jobs, solve = [], paths.solve_job
    monkeypatch.setattr(paths, "solve_job", lambda job, hint: jobs.append(job) or solve(job, hint))
    return jobs


def test_a_heavy_problem_solves_each_of_a_few_stops_once(read, monkeypatch):
    """V = 1/(2 + 2/ξ1 + 8/ξ2), at the action 2V."""
    problem = kn.Problem(
        prior={"theta": stats.norm(1, 1)},
        likelihood={"w": lambda theta: stats.norm(theta, 2)},
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, w: a * w - a**2 / 2,
    )
    monkeypatch.setattr(effort, "_MANY_SCENARIOS", 10)
    solves = counted_solves(monkeypatch)
    page = read(kn.solve(problem, kn.KL(xi=1), kn.KL(xi=2)))
    # Of the nine, the solution has its own, Bayes's and that of ambiguity alone.
    assert len({job.doubts for job in solves}) == len(solves) == 6
    assert {job.tolerance for job in solves} == {1e-3}
    assert f"Choose a = {1 / 7:.4f}." in page["view-2-2"]
    assert f"count it as {1 / 14:.4f}." in page["view-2-2"]


def test_equal_chances_for_models_are_stated_and_long_names_are_whole(read):
    name = "Lease the warehouse for ten years, at a high price up front and with a break clause"
    table = pd.DataFrame({"m": list("aaaabb"), name: [0, 1, 2, 3, 4, 5], "wait": 1})
    solution = kn.solve(kn.Problem.from_table(table, model="m"))
    for text in (read(solution)["sources"], said(solution)):
        assert "taken to be equally likely, though their numbers of rows run from 2 to 4" in text
        assert f"2 actions: {name!r}" in text
    given = kn.Problem.from_table(table.assign(p=[0.3] * 4 + [0.7] * 2), model="m", prior="p")
    assert "equally" not in said(kn.solve(given))


def test_data_with_no_file_has_no_source_named():
    costs = pd.DataFrame({"usual": [1, 2], "new": [3, 4]})
    assert "of costs and of effects, for" in said(
        kn.solve(kn.Problem.from_psa(costs, costs * 2, 1))
    )
    problem = kn.Problem(likelihood={"r": E1}, utility=lambda r: r.sum())
    assert "Read 2 draws of 'r'." in said(kn.solve(problem))


@pytest.mark.parametrize(
    ("unit", "shown"),
    [
        ("£k", "£90,000k"),
        ("US$", "US$90,000"),
        ("k€", "90,000 k€"),
        ("$ a day", "$90,000 a day"),
        ("$'000", "90,000 $'000"),
    ],
)
def test_a_sure_value_has_its_unit_and_no_idle_zeros(read, unit, shown):
    problem = kn.Problem(prior={"x": kn.Finite([1, 2, 3])}, utility=lambda x: 9e4 + 1e-11 * x)
    text = read(kn.solve(problem.replace(unit=unit), kn.KL(xi=1)))["advice"]
    assert f"is {shown} if the model is right. Allowing for the doubt, count it as {shown}." in text


def test_a_chance_is_eased_by_the_percentage_point(read):
    """Stock costs 1, and the bound p needs 1000·p of it."""
    problem = kn.Problem(
        likelihood={"demand": stats.uniform(0, 1000)},
        actions={"stock": kn.Interval(0, 2000)},
        utility=lambda stock: -stock,
        constraints={"service": kn.Expected(lambda stock, demand: demand <= stock, low=0.95)},
        unit="$",
    )
    solution = kn.solve(problem)
    assert "For service, that is $10 a percentage point" in said(solution)
    assert (
        "service at least 95% 95% at its limit $10 a percentage point" in read(solution)["limits"]
    )


def test_every_constraint_and_every_signal_is_listed():
    problem = kn.Problem(
        prior={"x": kn.Finite([1, 2])},
        actions={"a": kn.Interval(0, 50)},
        utility=lambda a, x: a * x,
        constraints={f"cap {k}:": kn.Always(lambda a: a, high=k) for k in range(1, 16)},
    )
    assert len(re.findall(r"cap \d+:", said(kn.solve(problem)))) == 15
    table = pd.DataFrame({"shop": [f"s{k}" for k in range(20)], "A": range(20), "B": 9.5})
    row = (
        kn.frontier(kn.Problem.from_table(table, signal="shop", exact=True), [9]).to_frame().iloc[0]
    )
    assert [row[f"action at shop=s{k}"] for k in range(20)] == ["B"] * 10 + ["A"] * 10


def test_a_maps_colours_are_far_apart_and_its_tags_are_not_numbers():
    colours = [list(bytes.fromhex(pictures.category(code)[1:])) for code in range(14)]
    assert min(np.linalg.norm(np.subtract(*own)) for own in itertools.combinations(colours, 2)) > 55
    tags = pictures.tags({0: "Screen at 55", 1: "Colonoscopy 10y", 2: "150", 3: "1500"})
    assert tags == {0: "S55", 1: "C10", 2: "150", 3: "#1"}


def test_a_description_of_a_component_that_is_not_there_is_refused():
    problem = kn.Problem(
        likelihood={"rate": E1, "z": stats.multivariate_normal([0, 0])},
        actions={"w": kn.Simplex(["shares", "bonds"]), "q": kn.Interval([0, 0], [1, 1])},
        utility=lambda w, rate: w @ rate,
        descriptions={"rate[A]": "a", "z[1]": "b", "w[bonds]": "c", "q[1]": "d"},
    )
    with pytest.raises(kn.InputError, match=r"Did you mean 'w\[bonds\]'"):
        problem.replace(descriptions={"w[bond]": "text"})
    for key in ("rate[a]", "z[first]", "q[2]"):
        with pytest.raises(kn.InputError, match=re.escape(key)):
            problem.replace(descriptions={key: "text"})
    other = problem.replace(actions={"w": kn.Simplex(["shares", "cash"])})
    assert other.descriptions == {"rate[A]": "a", "z[1]": "b"}
