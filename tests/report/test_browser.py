"""The report as its readers use it: on a screen, on a phone, on paper and with a screen reader."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import knightian as kn
from knightian.cli import demo, main
from tests.browsing import FAULTS, chromium, downloaded, program, rows, words

DATA = Path(__file__).parents[2] / "examples" / "data"
PHONE = 375
# A sheet's width within the page's margins, in pixels.
SHEETS = {"A4": 673, "Letter": 695}
RISKY, SAFE = "<img src=x onerror=alert(1)>", r"$\oops$ </script>"
E1 = pd.DataFrame({"A": [0, 10], "B": [4, 4]})


@pytest.fixture(scope="module")
def browser():
    with chromium() as own:
        yield own


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a solution's report, or a file. No page may ask for anything, or raise an error."""
    context, events = browser.new_context(offline=True), []

    def open_page(source, width=1000, title=None):
        path = source if isinstance(source, Path) else tmp_path / "report.html"
        if path is not source:
            source.report(path, title)
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.on("request", lambda own: own.url == path.as_uri() or events.append(own.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert events == []


@pytest.fixture(scope="module")
def demo_page(browser, tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "demo.html"
    assert main(["demo", "--report", str(path)]) == 0
    return path


def view(page):
    return page.locator(".view:visible")


def stops(page, slider="#ambiguity"):
    for stop in range(int(page.get_attribute(slider, "max")) + 1):
        page.fill(slider, str(stop))
        yield stop


def printed(page, sheet="A4"):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": SHEETS[sheet], "height": 1000})
    return page


def two_layers(low="low", high="high"):
    """The risky option is worth 5 − 2/ξ1 − 4.5/ξ2 for weak doubts, against a sure 4."""
    table = pd.DataFrame({"m": [low, low, high, high], RISKY: [0, 6, 4, 10], SAFE: 4})
    return kn.Problem.from_table(table, model="m", exact=True)


def horse_race(count):
    """Under log utility, Kelly bets each horse's chance. Doubt evens the bets out."""
    names = [f"Horse [{i}], 5% (a)" for i in range(count)]
    chances = np.arange(1, count + 1) / (count * (count + 1) / 2)
    problem = kn.Problem(
        prior={"r": kn.Finite(np.eye(count), chances)},
        actions={"w": kn.Simplex(names)},
        utility=lambda w, r: np.log(r @ w),
    )
    return problem, names, chances


def ten_strategies():
    """Strategy k costs 1000·k² and adds 0.1·k, so it takes over at a price of 10,000·(2k − 1)."""
    k, names = np.arange(10), [f"Strategy with {n} visits" for n in "abcdefghij"]
    costs = pd.DataFrame([1000 * k**2] * 2, columns=names)
    effects = pd.DataFrame([5 + 0.08 * k, 5 + 0.12 * k], columns=names)
    return kn.Problem.from_psa(costs, effects, np.arange(5_000, 190_000, 20_000).tolist()), names


@pytest.mark.parametrize("width", [1200, PHONE])
def test_the_sliders_move_the_decision_and_the_worst_case(opened, width):
    page = opened(kn.solve(two_layers(), kn.KL(xi=4), kn.KL(xi=20)), width, RISKY)
    headline = view(page).locator(".headline")
    assert words(page.locator("#advice .headline")) == f"Choose {RISKY}."
    page.fill("#misspecification", "0")
    assert words(headline) == f"Choose {RISKY}."
    # At ξ1 = 4 alone, the models with means 3 and 7 get weights in the ratio e : 1.
    assert f"{np.e / (1 + np.e):.0%}" in words(view(page).locator(".pictures"))
    page.focus("#ambiguity")
    page.keyboard.press("End")
    assert words(headline) == f"Choose {SAFE}."
    page.fill("#ambiguity", "0")
    assert words(headline) == f"Choose {RISKY}."
    page.click('[data-cell="3-5"]')
    assert page.input_value("#misspecification") == "5"
    assert words(headline) == f"Choose {SAFE}."
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("gap", [" ", "_"])
def test_long_names_that_differ_in_the_middle_are_whole(opened, gap):
    risky, safe = (
        gap.join(["abcdefghi"] * 5 + [own] + ["jklmnopq"] * 5) for own in ("RISKY", "SAFER")
    )
    assert len(risky) == 100
    solution = kn.solve(kn.Problem.from_table(E1.set_axis([risky, safe], axis=1)), kn.KL(xi=5))
    decision = " ".join(str(solution).partition("Decision")[2].split())
    assert f"robust {safe} Bayes {risky}" in decision
    page = opened(solution, PHONE)
    assert f"Choose {safe}. If the model were exactly right, {risky} would" in words(
        page.locator("#advice")
    )
    assert list(rows(page.locator("#options"))) == [safe, risky]
    assert page.evaluate(FAULTS) == printed(page).evaluate(FAULTS) == []


def test_every_holding_is_shown_at_every_stop(opened):
    problem, names, chances = horse_race(20)
    solution = kn.solve(problem, kn.KL(xi=1))
    page, terminal = opened(solution), " ".join(str(solution).split())

    def best(xi):
        return special.softmax(np.log(chances) / (1 + 1 / xi))

    for name, ours, theirs in zip(names, best(1), chances, strict=True):
        assert f"w[{name}] {ours:.1%} {theirs:.1%}" in terminal
    for stop in stops(page):
        table = rows(view(page).locator("table").first)
        assert list(table) == names
        shares = np.array([[float(cell[:-1]) / 100 for cell in own] for own in table.values()])
        xi = (
            float(re.search(r"penalty ([\d.]+)", words(page.locator("output").first))[1])
            if stop
            else np.inf
        )
        assert shares[:, 0] == approx(best(xi), abs=5.1e-4)
        assert shares[:, -1] == approx(chances, abs=5.1e-4)
    header, *body = downloaded(page, "Download the decision")
    assert header == ["decision", "recommended", "if the model is right"]
    assert [row[0] for row in body] == names
    assert [row[1] for row in body] == approx(best(1), abs=1e-6)
    assert np.shape(downloaded(page, "Download the decision at every level of doubt")) == (21, 15)


@pytest.mark.parametrize("count", [20, 60])
def test_every_store_has_its_decision(opened, tmp_path, capsys, count):
    stores = [f"store {i}" for i in range(count)]
    table = pd.DataFrame(
        {"store": np.repeat(stores, 2), "open": np.tile([0, 10, 0, 2], count // 2)}
    )
    table.assign(shut=3).to_csv(tmp_path / "stores.csv", index=False)
    line = f"solve {tmp_path}/stores.csv --signal store --exact --xi1 50 --report {tmp_path}/r.html"
    assert main(line.split()) == 0
    terminal, page = " ".join(capsys.readouterr().out.split()), opened(tmp_path / "r.html", PHONE)
    expected = {store: [["open", "shut"][i % 2]] * 2 for i, store in enumerate(stores)}
    assert all(f"store = {store} {own[0]}" in terminal for store, own in expected.items())
    assert (
        rows(page.locator("#advice table")) == rows(view(page).locator("table").first) == expected
    )
    text = words(page.locator("main"))
    assert "typical" not in terminal + text
    assert ("Scroll for all 60 rows" in text) == (count == 60)
    assert "Tipping point for" in text
    assert page.evaluate(FAULTS) == printed(page).evaluate(FAULTS) == []


def test_a_psa_shows_other_prices_and_marks_the_one_given(opened):
    costs, effects = (pd.read_csv(DATA / f"savi3_{own}.csv") for own in ("cost", "effect"))
    problem = kn.Problem.from_psa(costs, effects, 20000)
    solution, names = kn.solve(problem, kn.KL(xi=4000)), problem.actions["action"].options
    page = opened(solution, PHONE)
    assert "50,000" in str(solution)
    for price in (10_000, 20_000, 50_000):
        benefits = price * effects.to_numpy() - costs.to_numpy()
        cells = page.locator(f"#economics .map tr:has(th:text-is('{price:,}')) td")
        trusted, doubted = benefits.mean(0), -special.logsumexp(-benefits / 4000, axis=0)
        assert cells.first.get_attribute("aria-label") == names[trusted.argmax()]
        mark = ", the price and doubt given" * (price == 20_000)
        own = cells.nth(int(page.input_value("#ambiguity")))
        assert own.get_attribute("aria-label") == names[doubted.argmax()] + mark
    assert page.locator("#economics td.marked").count() == 1
    assert page.evaluate(FAULTS) == []


def test_ten_strategies_each_have_one_colour_and_one_tag(opened):
    problem, names = ten_strategies()
    page = opened(kn.solve(problem.at_wtp(85_000).replace(unit="£"), kn.KL(xi=2000)))
    looks = page.locator(".map tbody td").evaluate_all(
        "all => all.map(td => [td.title.split(',')[0], td.style.background, td.textContent])"
    )
    assert page.locator(".map").count() == 2
    distinct = {tuple(look) for look in looks}
    assert {name for name, _, _ in distinct} >= set(names[8:])
    assert all(len({look[i] for look in distinct}) == len(distinct) > 8 for i in range(3))
    assert all(tag for _, _, tag in distinct)
    assert printed(page).evaluate(FAULTS) == []


# The risky option's worst mean is 4 where the chance of 0 is 0.6.
TIP_RADIUS = stats.entropy([0.6, 0.4], [0.5, 0.5])
TIP_XI = optimize.brentq(lambda xi: -xi * np.log((1 + np.exp(-10 / xi)) / 2) - 4, 1, 100)


@pytest.mark.parametrize(
    ("doubt", "said"),
    [
        (kn.KL(radius=0.1), f"(radius {TIP_RADIUS:.4g})"),
        (kn.KL(xi=5), f"{5 / TIP_XI:.3g} × the doubt given (penalty {TIP_XI:.4g})"),
        (kn.CVaR(0.5), f"(worst {100 * 0.5 / 0.6:.4g}%)"),
        ({("A", "B"): kn.KL(xi=5)}, f"(A and B: penalty {TIP_XI:.4g})"),
    ],
)
def test_the_tipping_point_is_in_the_sliders_unit(opened, doubt, said):
    page = opened(kn.solve(kn.Problem.from_table(E1, exact=True), doubt))
    assert f"{said}, the decision changes from A to B." in words(page.locator("#levels"))
    assert "ξ" not in words(page.locator("main"))


def test_a_rule_has_its_tipping_point_and_a_sure_winner_has_none(opened):
    table = pd.DataFrame({"sky": ["wet", "wet", "dry"], "A": [0, 10, 9], "B": [4, 4, 1]})
    page = opened(kn.solve(kn.Problem.from_table(table, signal="sky", exact=True), kn.KL(xi=5)))
    assert f"(penalty {TIP_XI:.4g}), the rule changes in 1 of its 2" in words(
        page.locator("#levels")
    )
    page = opened(kn.solve(kn.Problem.from_table(E1.assign(B=-1), exact=True), kn.KL(xi=5)))
    assert "There is none: the decision stays the same" in words(page.locator("#levels"))
    assert "no change in the odds reverses it" in words(page.locator("#reversal"))


def test_the_nearest_reversal_is_told_as_a_world(opened):
    page = opened(kn.solve(kn.Problem.from_table(E1, exact=True)))
    text = words(page.locator("#reversal"))
    assert "favours B" in text
    assert "the payoff of A averages 4.0, not 5.0" in text
    assert f"KL radius of {TIP_RADIUS:.4g}" in page.locator("#notes").text_content()


def test_a_label_with_brackets_is_as_typed(opened):
    problem = two_layers("Recession (deep)", "Recession (mild)")
    text = words(opened(kn.solve(problem, kn.KL(xi=4))).locator("#advice"))
    assert f"the chance that m is Recession (deep) is {np.e / (1 + np.e):.0%}, not 50%" in text


def test_a_mapping_moves_together_and_its_cost_is_shared(opened):
    """Independent normal terms cost σ²/2ξ each."""
    problem = kn.Problem(
        likelihood={"p": stats.norm(10, 2), "c": stats.norm(3, 3)},
        utility=lambda p, c: p - c,
        utility_name="margin",
        unit="$",
        descriptions={"p": "the price", "c": "the cost of fuel"},
    )
    page = opened(kn.solve(problem, misspecification={"p": kn.KL(xi=1), "c": kn.KL(xi=9)}))
    assert rows(page.locator("#costs table")) == {
        "the price": ["$2.00 (80%)"],
        "the cost of fuel": ["$0.50 (20%)"],
    }
    slider = page.get_by_role("slider", name="Doubt about the price and the cost of fuel")
    slider.press("ArrowRight")
    assert "the price: penalty 0.5; the cost of fuel: penalty 4.5" in slider.get_attribute(
        "aria-valuetext"
    )
    assert "The margin is $2." in words(view(page))


def test_the_demo_speaks_of_profit_and_of_saturday(opened, demo_page):
    text = words(opened(demo_page).locator("main"))
    assert all(own in text for own in ("profit a day", "Saturday's demand", "€", "ddop"))
    assert not re.search(r"shape|ξ|\bxi\b|rate\[|posterior|likelihood|divergence", text)


@pytest.mark.parametrize("sheet", SHEETS)
def test_the_demo_prints_what_the_screen_shows(opened, demo_page, tmp_path, sheet):
    page = opened(demo_page)
    page.fill("#ambiguity", "1")
    plan = rows(view(page).locator("table").first)
    assert (list(plan), plan["SAT"][1]) == (list(demo.WEEKDAYS), "37")
    sentences = [" ".join(own.split()) for own in view(page).locator("> p").all_inner_texts()]
    assert printed(page, sheet).evaluate(FAULTS) == []
    page.pdf(path=tmp_path / "demo.pdf", format=sheet)
    command = [program("pdftotext"), "-layout", tmp_path / "demo.pdf", "-"]
    paper = " ".join(subprocess.check_output(command, encoding="utf-8").split())
    assert all(f"{day} {' '.join(cells)}" in paper for day, cells in plan.items())
    assert [own for own in sentences[1:] if own not in paper] == []


def test_a_phone_shows_whole_numbers(opened, demo_page):
    costs = pd.DataFrame({"usual care": [1_234_567.0] * 2, "new drug": [1_239_567.0] * 2})
    effects = pd.DataFrame({"usual care": [10.0, 10.0], "new drug": [10.01, 10.01322]})
    page = opened(kn.solve(kn.Problem.from_psa(costs, effects, 500_000), kn.KL(xi=500)), PHONE)
    assert page.locator("#economics td:text-is('0.01161')").is_visible()
    for own in (page, opened(demo_page, PHONE)):
        own.click("summary")
        own.evaluate("scrollTo(0, 0)")
        assert own.evaluate(FAULTS) == []


def test_sliders_have_names_a_mark_and_a_way_back(opened):
    page = opened(kn.solve(two_layers(), kn.KL(xi=4), kn.KL(xi=20)))
    first = page.get_by_role("slider", name="Doubt about the model's assumptions", exact=True)
    second = page.get_by_role("slider", name="Doubt about the odds of each outcome", exact=True)
    home = "the doubt given (penalty 4), recommended"
    assert first.get_attribute("aria-valuetext") == home
    # A click above the mark lands on the recommended stop.
    first.press("Home")
    mark, track = page.locator(".mark").first.bounding_box(), first.bounding_box()
    page.mouse.click(mark["x"] + mark["width"] / 2, track["y"] + track["height"] / 2)
    assert first.get_attribute("aria-valuetext") == home
    assert ["recommended" in words(view(page)).lower() for _ in stops(page)].count(True) == 1
    second.press("End")
    assert f"Choose {SAFE}" in page.locator("#spoken").text_content()
    page.get_by_role("button", name="Reset to recommended").press("Enter")
    assert first.get_attribute("aria-valuetext") == home
    assert second.get_attribute("aria-valuetext").endswith("(penalty 20), recommended")
    assert words(view(page).locator(".status")).lower() == "recommended"


@pytest.mark.parametrize("bound", [5, 1e9])
def test_an_action_of_zero_is_zero(opened, bound):
    problem = kn.Problem(
        prior={"x": kn.Finite([-0.1, -0.2, 0.3])},
        actions={"a": kn.Interval(-bound, 1.4 * bound)},
        utility=lambda a, x: a * x - a * a / 2,
    )
    solution = kn.solve(problem, kn.KL(xi=1))
    page = opened(solution)
    assert words(page.locator("#advice .headline")) == "Choose a = 0."
    text = " ".join((str(solution) + page.locator("main").text_content()).split())
    # A proved bound on the search, "no better by more than", may well be that small.
    assert not re.search(r"(?<!than )(?<!\.)\b\d[\d.]*e-\d", text)


def test_a_variable_that_barely_moves_is_not_mentioned(opened):
    problem = kn.Problem(
        prior={"x": stats.norm(), "salary": stats.norm(101_794, 1000)},
        utility=lambda x, salary: x - 7e-6 * salary,
    )
    solution = kn.solve(problem, kn.KL(xi=1))
    page = opened(solution)
    assert "x averages -1.00, not 0.00" in words(page.locator("#advice"))
    assert "salary" not in str(solution) + words(page.locator("#advice")) + words(view(page))


def test_a_limit_is_shown_with_its_worth(opened):
    """V = 3a − a², whose slope at the limit of 1 is 1."""
    problem = kn.Problem(
        prior={"x": stats.norm(3, 1)},
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, x: a * x - a**2 / 2,
        constraints={
            "budget": kn.Always(lambda a: a, high=1),
            RISKY: kn.Always(lambda a: 2 * a, low=-1),
        },
        unit="$",
    )
    page = opened(kn.solve(problem, kn.KL(xi=1)), PHONE)
    assert rows(page.locator("#limits table")) == {
        "budget": ["at most 1", "1", "at its limit", "$1"],
        RISKY: ["at least -1", "2", "has room", "–"],
    }
    assert page.evaluate(FAULTS) == []


def test_a_phone_keeps_words_whole_and_a_sign_with_its_figure(opened):
    names = ["Subcontracting", "Lease the warehouse for ten years at $1.2m, with a break clause"]
    table = pd.DataFrame({"site": [1, 1, 2], names[0]: [0, 10, 9], names[1]: [4, 4, 1]})
    problem = kn.Problem.from_table(table, signal="site", exact=True)
    page = opened(kn.solve(problem, kn.KL(xi=5)), PHONE)
    lines = page.locator(f"td:visible:text-is('{names[0]}')").evaluate_all(
        """all => all.map(td => {
          const range = document.createRange();
          range.selectNodeContents(td);
          return range.getClientRects().length;
        })"""
    )
    assert set(lines) == {1}
    assert page.locator("#advice td *").count() == 0
    heading = page.locator("#advice tbody th").first
    assert "site" in heading.evaluate("th => getComputedStyle(th, '::before').content")
    page = opened(kn.solve(kn.Problem.from_table(E1, exact=True)), PHONE)
    assert not page.locator("#options .key").is_visible()


def test_a_first_stage_is_shown_without_its_recourse(opened):
    """The second unit gains 2 or loses 1, so it is built while the chance of selling it is ⅓."""
    problem = kn.Problem(
        likelihood={"demand": kn.Finite([1, 2])},
        actions={"build": kn.Interval(0, 2, integer=True), "sell": kn.Interval(0, 2)},
        observed={"sell": ["demand"]},
        utility=lambda build, sell: 3 * sell - build,
        constraints=[
            kn.Always(lambda build, sell: build - sell, low=0),
            kn.Always(lambda demand, sell: demand - sell, low=0),
        ],
    )
    page = opened(kn.solve(problem, misspecification=kn.CVaR(0.5)))
    assert rows(page.locator("#advice table")) == {"build": ["1", "2"]}
    assert "Leave sell until you know demand" in words(page.locator("#advice"))
    assert "(worst 75%), the decision changes from build = 2" in words(page.locator("#levels"))


def test_a_sequential_policy_is_beside_bayes_with_a_worst_case_for_each_state(opened):
    chances, demand = stats.binom(20, 0.5).pmf(np.arange(21)), np.arange(21)
    shop = kn.Sequential(
        state={"stock": kn.Interval(0, 20, integer=True)},
        likelihood={"demand": stats.binom(20, 0.5)},
        actions={"level": kn.Interval(0, 20, integer=True)},
        constraints=[kn.Always(lambda stock, level: level - stock, low=0)],
        utility=lambda stock, level, demand: 5 * min(level, demand) - 2 * (level - stock),
        transition=lambda level, demand: {"stock": max(level - demand, 0)},
        horizon=1,
        start={"stock": 0},
    )
    page = opened(kn.solve(shop, misspecification=kn.KL(xi=3)), PHONE)
    profits = 5 * np.minimum(demand[:, None], demand) - 2 * demand[:, None]
    tilted = chances * np.exp(-profits / 3)
    levels = tilted.sum(-1).argmin(), (profits @ chances).argmax()
    assert rows(page.locator("#advice table")) == {
        str(stock): [str(max(stock, own)) for own in levels] for stock in range(21)
    }
    feared = [float(cells[1]) for cells in rows(view(page).locator("table").last).values()]
    means = tilted @ demand / tilted.sum(-1)
    assert feared == approx(means[np.maximum(demand, levels[0])], abs=0.051)
    assert len(downloaded(page, "Download the whole policy")) == 22
    page.fill("#misspecification", "0")
    headline = f"With stock at 0, start with level = {levels[1]}."
    assert words(view(page).locator(".headline")) == headline
    page.click("#reset")
    assert words(view(page).locator(".gallery .key")) == (
        "recommended, allowing for doubt the best policy if the model is right"
    )
    page.evaluate("scrollTo(0, 0)")
    assert page.evaluate(FAULTS) == printed(page).evaluate(FAULTS) == []


def test_wide_bounds_do_not_hide_that_doubt_moves_the_decision(opened):
    """The best action is 3/(1 + 1/ξ)."""
    problem = kn.Problem(
        prior={"x": stats.norm(3, 1)},
        actions={"a": kn.Interval(0, 1e9)},
        utility=lambda a, x: a * x - a**2 / 2,
    )
    solution = kn.solve(problem, kn.KL(xi=9))
    assert "does not change" not in str(solution)
    text = words(opened(solution).locator("#advice"))
    assert "Choose a = 2.700. If the model were exactly right, a = 3" in text


def test_regret_is_told_by_the_payoff_that_moves(opened):
    problem = kn.Problem.from_table(E1, exact=True, minimize=True, relative_to="best")
    page = opened(kn.solve(problem, kn.KL(xi=4)))
    assert f"the actual loss of A averages {10 / (1 + np.e):.1f}, not 5.0" in words(
        page.locator("#advice")
    )


def test_users_text_stays_text_in_the_page_and_its_downloads(opened):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", '\t=1","=2']
    problem = kn.Problem(
        likelihood={"z": kn.Finite(formulas), "x": kn.Finite([-3, -1]), "y": kn.Finite([0, 1])},
        observed=["z"],
        actions={"a": kn.Interval(-5, 5)},
        utility=lambda a, x, y: -((a - x) ** 2) + y,
        utility_name=RISKY,
        unit='"><b>',
        descriptions={"a": "=A1", "z": SAFE, "x": RISKY, "y": '=y" onclick="alert(1)'},
    )
    page = opened(kn.solve(problem, misspecification=kn.KL(xi=5)), title="</title><b>")
    assert page.title() == "</title><b>"
    assert page.locator("img, main b:not(.side b), [onclick], [onerror]").count() == 0
    assert RISKY in words(page.locator("#advice"))
    header, *body = downloaded(page, "Download the decision")
    assert header[0] == SAFE
    assert {row[0] for row in body} == {f"'{own}" for own in formulas[:5]} | {'\\t=1","=2'}
    assert [row[1:] for row in body] == [["'=A1", approx(-2), approx(-2)]] * 6
    assert '\'=y" onclick="alert(1)' in [row[0] for row in downloaded(page, "Download these costs")]
