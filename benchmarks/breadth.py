"""Every verb, divergence, action set, rule and reader at three sizes, on untuned inputs.

Each group yields (name, call) pairs, and does its setting up outside the call that is timed.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import LinearConstraint

import knightian as kn
from benchmarks.measure import Row, knightian, timed
from benchmarks.tables import payoffs

SIZES, MODELS = (1000, 20_000, 200_000), 20
FAMILIES = ["KL", "ChiSquare", "Burg", "Hellinger", "TotalVariation"]


def doubts():
    return {"ambiguity": kn.KL(xi=0.5), "misspecification": kn.KL(xi=2)}


def solving(problem, **layers):
    return partial(kn.solve, problem, **layers or doubts())


def scenarios(rows):
    rng = np.random.default_rng(1)
    return (
        payoffs(rows, actions=5, seed=1)
        .round(4)
        .assign(model=np.arange(rows) % MODELS, signal=rng.choice(list("abcdef"), rows))
    )


def table_problem(table, **options):
    actions = [f"plan_{i}" for i in range(5)]
    return kn.Problem.from_table(table, actions=actions, model="model", **options)


def market(rows, actions, utility):
    rng = np.random.default_rng(2)
    draws = rng.gamma(9, rng.uniform(0.1, 0.13, (MODELS, 1, 6)), (MODELS, rows // MODELS, 6))
    return kn.Problem(
        prior={"model": kn.Finite(np.arange(MODELS))},
        likelihood={"x": lambda model: kn.Finite(draws[model])},
        actions=actions,
        utility=utility,
    )


def growth(a, x):
    return np.log(x @ a)


def verbs(rows, folder):
    problem = table_problem(scenarios(rows))
    ladder = [kn.KL(xi=xi) for xi in np.geomspace(30, 0.3, 10)]
    yield "solve", solving(problem)
    yield "evaluate", partial(kn.evaluate, problem, {"action": "plan_2"}, **doubts())
    yield "frontier", partial(kn.frontier, problem, ambiguity=ladder[:3], misspecification=ladder)
    yield "tipping_point", partial(kn.tipping_point, problem, "misspecification")
    yield "calibrate", partial(kn.calibrate, problem, detection_error=0.1, observations=50)
    yield "value_of_information", partial(kn.value_of_information, problem, **doubts())
    rates = kn.Problem(
        prior={"rate": kn.Finite(np.linspace(1, 9, rows))},
        likelihood={"count": lambda rate: stats.poisson(rate)},
        utility=lambda rate: rate,
    )
    yield "given", lambda: kn.evaluate(rates.given(count=4), {}, ambiguity=kn.KL(xi=2))
    yield "tilt", partial(kn.KL(radius=0.1).tilt, np.random.default_rng(3).normal(size=rows))
    solve, saved = solving(problem), folder / "solution.json"
    yield "solve and print", lambda: str(solve())
    yield "solve and report", lambda: solve().report(folder / "report.html")
    yield "solve, save and load", lambda: (solve().save(saved), kn.load(saved))


def divergences(rows, folder):
    problem = market(rows, {"a": kn.Simplex(6)}, growth)
    families = {name: getattr(kn, name) for name in FAMILIES} | {
        "CressieRead": partial(kn.CressieRead, power=1.5),
        "Divergence": partial(kn.Divergence, lambda r: (r - 1) ** 2 / (r + 1)),
    }
    sized = {"CVaR": kn.CVaR(tail=0.3), "max-min": kn.KL(xi=0)}
    for name, family in families.items():
        sized |= {f"{name} by xi": family(xi=0.2), f"{name} by radius": family(radius=0.1)}
    for name, doubt in sized.items():
        yield name, solving(problem, ambiguity=doubt, misspecification=doubt)


def action_sets(rows, folder):
    shelf = LinearConstraint(np.ones((1, 6)), -np.inf, 4)
    line, low, high = kn.Interval(0, 3), np.zeros(6), np.full(6, 3.0)

    def stock(a, x):
        return np.sum(3 * np.minimum(a, x) - a)

    sets = {
        "Choice": (kn.Choice(list(np.linspace(0, 3, 12))), stock),
        "lottery": (kn.Choice(list(np.linspace(0, 3, 12)), mixed=True), stock),
        "Interval": (line, lambda a, x: a * x[0] - a**2),
        "Interval with kinks": (line, stock),
        "Interval with jumps": (line, lambda a, x: a * (x[0] >= a)),
        "integer": (kn.Interval(0, 300, integer=True), lambda a, x: stock(a / 100, x)),
        "box": (kn.Interval(low, high), lambda a, x: a @ x - a @ a),
        "constrained box with kinks": (kn.Interval(low, high, constraints=shelf), stock),
        "Simplex": (kn.Simplex(6), growth),
        "capped Simplex": (kn.Simplex(list("uvwxyz"), high=0.25), growth),
    }
    for name, (action, utility) in sets.items():
        yield name, solving(market(rows, {"a": action}, utility))
    both = {"a": line, "power": kn.Choice([1.5, 2.0, 3.0])}
    yield "several actions", solving(market(rows, both, lambda a, power, x: a * x[0] - a**power))


def rules(rows, folder):
    rng = np.random.default_rng(4)
    days = pd.DataFrame({"day": rng.choice(list("mtwrf"), rows), "heat": rng.normal(size=rows)})
    days["demand"] = rng.poisson(20 * np.exp(0.2 * days.heat + 0.3 * (days.day == "f")))
    problem = kn.Problem(
        likelihood={tuple(days): kn.Draws(days)},
        observed=["day"],
        actions={"order": kn.Interval(0, 200)},
        utility=lambda order, demand: 5 * np.minimum(order, demand) - 3 * order,
    )
    own = kn.Rule(lambda params, heat: {"order": params[0] * np.exp(params[1] * heat)}, [20.0, 0.0])
    yield "free, on labels", solving(problem, misspecification=kn.KL(xi=50))
    for name, rule in {"Linear": kn.Linear(), "Spline": kn.Spline(), "Rule": own}.items():
        formed = problem.replace(observed=["day", "heat"], rule=rule)
        yield name, solving(formed, misspecification=kn.KL(xi=50))
    yield "pure, on a table", solving(table_problem(scenarios(rows), signal="signal"))
    yield "mixed, on a table", solving(table_problem(scenarios(rows), signal="signal", mixed=True))
    estimation = kn.Problem(
        prior={"theta": kn.Finite(rng.uniform(-1, 1, rows // 100))},
        likelihood={"z": lambda theta: stats.norm(theta)},
        observed=["z"],
        actions={"a": kn.Interval(-1, 1)},
        utility=lambda a, theta: -((a - theta) ** 2),
    )
    yield "free, on a density (a θ per 100 rows)", solving(estimation)


def write_files(rows, folder):
    table = scenarios(rows).drop(columns="signal")
    writers = {
        "plain.csv": table.to_csv,
        "tabs.tsv": partial(table.to_csv, sep="\t"),
        "european.csv": partial(table.to_csv, sep=";", decimal=",", encoding="utf-8-sig"),
        "sheet.xlsx": table.to_excel,
        "columns.parquet": table.to_parquet,
    }
    for name, write in writers.items():
        write(folder / name, index=False)
    (1000 * payoffs(rows, 3, seed=5)).to_csv(folder / "costs.csv", index=False)
    payoffs(rows, 3, seed=6).to_csv(folder / "effects.csv", index=False)
    return [folder / name for name in writers]


def readers(rows, folder):
    import polars as pl
    import xarray as xr

    for path in write_files(rows, folder):
        yield path.name, lambda path=path: solving(table_problem(path))()
    table = scenarios(rows).drop(columns="signal")
    for name, frame in {"pandas": table, "Polars": pl.from_pandas(table)}.items():
        yield name, lambda frame=frame: solving(table_problem(frame))()
    doubt, psa = kn.KL(xi=5000), (folder / "costs.csv", folder / "effects.csv", 2000)
    yield "PSA", lambda: kn.solve(kn.Problem.from_psa(*psa), ambiguity=doubt)

    draws = table["plan_0"].to_numpy()
    posterior = xr.Dataset({"mu": (("chain", "draw"), draws.reshape(4, -1))})
    netcdf, stan = folder / "posterior.nc", folder / "stan.csv"
    posterior.to_netcdf(netcdf, group="posterior", engine="h5netcdf")
    header = "# model = example_model\n# method = sample (Default)\n"
    stan.write_text(header + pd.DataFrame({"lp__": 0.0, "mu": draws}).to_csv(index=False))

    def from_draws(prior):
        return kn.evaluate(kn.Problem(prior=prior, utility=lambda mu: mu), {}, ambiguity=doubt)

    for name, prior in {"xarray": posterior, "NetCDF": netcdf, "CmdStan": stan}.items():
        yield name, partial(from_draws, prior)


def commands(rows, folder):
    def solve(*arguments, stdin=None):
        return partial(knightian, "solve", *arguments, stdin=stdin)

    both = ["--model", "model", "--xi1", 0.5, "--xi2", 2]
    paths = write_files(rows, folder)
    plain, signalled = paths[0], folder / "signalled.csv"
    for path in paths:
        yield path.name, solve(path, *both)
    yield "standard input", solve("-", *both, stdin=plain.read_text())
    psa = ["--costs", folder / "costs.csv", "--effects", folder / "effects.csv", "--wtp", 2000]
    yield "PSA", solve(*psa, "--xi1", 5000)
    for name in FAMILIES:
        sizes = ["--phi1", name, "--radius1", 0.1, "--phi2", name, "--xi2", 2]
        yield name, solve(plain, "--model", "model", *sizes)
    yield "--json", solve(plain, *both, "--json")
    yield "--report", solve(plain, *both, "--report", folder / "report.html")
    yield "--relative-to", solve(plain, *both, "--relative-to", "best")
    scenarios(rows).to_csv(signalled, index=False)
    yield "--signal", solve(signalled, *both, "--signal", "signal")
    yield "--mixed", solve(signalled, *both, "--signal", "signal", "--mixed")
    script, saved = folder / "model.py", folder / "rule.json"
    script.write_text(
        "from benchmarks.breadth import growth, kn, market\n"
        f"problem = market({rows}, {{'a': kn.Simplex(6)}}, growth)\n"
    )
    yield "a Python file", solve(script, "--xi1", 0.5, "--xi2", 2)
    solving(table_problem(signalled, signal="signal"))().save(saved)
    yield "decide", partial(knightian, "decide", saved, signalled)


GROUPS = {
    "verb": verbs,
    "divergence": divergences,
    "action set": action_sets,
    "rule": rules,
    "reader": readers,
    "command line": commands,
}


def measure(group, small):
    sizes, folders = (200, 400, 4000) if small else SIZES, []
    with tempfile.TemporaryDirectory() as root:
        for rows in sizes:
            folders.append(Path(root, str(rows)))
            folders[-1].mkdir()
        for jobs in zip(*map(GROUPS[group], sizes, folders), strict=True):
            work = f"{group}: {jobs[0][0]}, {sizes[2]:,} rows"
            try:
                least, usual, most = (timed(call).seconds for _, call in jobs)
            except Exception as error:
                yield Row.failure(work, error)
            else:
                note = f"not compared; {least:.3g} s at {sizes[0]:,} rows"
                yield Row(work, f"{sizes[1]:,} rows", most, usual, at_most=12, note=note)
