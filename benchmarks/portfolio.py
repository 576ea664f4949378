"""Log-optimal weights over models × scenarios × assets, with both layers doubted."""

import functools

import numpy as np

import knightian as kn
from benchmarks import cold, peers
from benchmarks.measure import Row, fresh, python, timed, versus
from benchmarks.peers import XI1, XI2

SMALL, USUAL, WIDE, LARGE = (50, 100, 20), (1000, 1000, 20), (500, 500, 100), (4000, 2500, 20)
KNOWN = {SMALL: 0.0108051129, USUAL: 0.0113772964, WIDE: 0.0122139325, LARGE: 0.0113117123}
NUMPY = "NumPy gradient + SLSQP"


def problem(returns):
    models, _, assets = returns.shape
    return kn.Problem(
        prior={"model": kn.Finite(np.arange(models))},
        likelihood={"returns": lambda model: kn.Finite(returns[model])},
        actions={"weights": kn.Simplex(assets)},
        utility=lambda weights, returns: np.log(returns @ weights),
    )


def solve(problem, xi1=XI1, xi2=XI2):
    return kn.solve(problem, ambiguity=kn.KL(xi=xi1), misspecification=kn.KL(xi=xi2)).value


def warm(returns):
    portfolio = problem(returns)
    solve(portfolio, 2 * XI1, 3 * XI2)
    return timed(lambda: solve(portfolio))


def warm_from_shape(*shape):
    return warm(peers.gross_returns(*shape))


def label(shape, what="warm"):
    return f"portfolio {' × '.join(map(str, shape))}, {what}"


def _against_numpy(returns, ours, target):
    theirs = timed(lambda: peers.numpy_portfolio(returns), warm=True)
    work = label(returns.shape)
    yield versus(work, NUMPY, ours, theirs, at_least=target)
    yield Row(work, "its known value", ours.seconds).checked(ours.value, KNOWN[returns.shape])


def usual(small):
    shape = SMALL if small else USUAL
    returns = peers.gross_returns(*shape)
    ours = warm(returns)
    yield from _against_numpy(returns, ours, 10)
    theirs = timed(peers.jax_portfolio(returns), warm=True)
    yield versus(label(shape), "blocked, jitted JAX + SLSQP", ours, theirs, at_least=3)

    read, against = timed(returns.sum, warm=True).seconds, "one read of the data"
    yield Row(label(shape), against, ours.seconds, read, cost=True)
    portfolio, equal = problem(returns), {"weights": np.full(shape[2], 1 / shape[2])}
    doubts = {"ambiguity": kn.KL(xi=XI1), "misspecification": kn.KL(xi=XI2)}
    one_pass = timed(lambda: kn.evaluate(portfolio, equal, **doubts).value, warm=True)
    truth, _ = peers.tilt(peers.tilt(np.log(returns.mean(axis=2)), XI2)[0], XI1)
    row = Row(label(shape, "one pass (`evaluate`)"), against, one_pass.seconds, read, cost=True)
    yield row.checked(one_pass.value, truth)


def wide(small):
    returns = peers.gross_returns(*SMALL if small else WIDE)
    yield from _against_numpy(returns, warm(returns), 5)


def large(small):
    shape = SMALL if small else LARGE
    ours, theirs = fresh(cold.ours, *shape), fresh(cold.numpy, *shape)
    yield versus(label(shape, "first solve with imports"), NUMPY, ours, theirs, at_least=2)
    data = 8 * np.prod(shape) / 1e6
    row = Row(label(shape, "peak memory"), "the returns", ours.megabytes, data, unit="MB")
    yield row._replace(at_most=2.3).checked(ours.value, KNOWN[shape])


def against_cvxpy(small):
    returns = peers.gross_returns(*(10, 20, 20) if small else SMALL)
    theirs = timed(lambda: peers.cvxpy_portfolio(returns))
    yield versus(label(returns.shape), "CVXPY + Clarabel", warm(returns), theirs, at_least=100)


def frontier(small):
    shape, count = (SMALL, 3) if small else (USUAL, 10)
    portfolio = problem(peers.gross_returns(*shape))
    outer, inner = XI1 * np.geomspace(10, 0.1, count), XI2 * np.geomspace(10, 0.3, count)
    doubts = {
        "ambiguity": [kn.KL(xi=xi) for xi in outer],
        "misspecification": [kn.KL(xi=xi) for xi in inner],
    }
    solve(portfolio)
    ours = timed(lambda: kn.frontier(portfolio, **doubts).to_frame()["value"])
    theirs = timed(lambda: [solve(portfolio, xi1, xi2) for xi1 in outer for xi2 in inner])
    work = label(shape, f"frontier of {count} × {count}")
    row = Row(work, "separate warm solves", ours.seconds, theirs.seconds, at_least=2)
    yield row.checked(np.abs(np.sort(ours.value) - np.sort(theirs.value)).max(), 0)


def divergences(small):
    returns = peers.gross_returns(*SMALL if small else USUAL)
    portfolio, kl = problem(returns), warm(returns)
    families = {name: getattr(kn, name) for name in ["KL", "ChiSquare", "Burg", "Hellinger"]}
    for power in (-1, 1.5, 3):
        families[f"CressieRead({power})"] = functools.partial(kn.CressieRead, power=power)
    for name, family in families.items():
        for form, sizes in {"xi": (XI1, XI2), "radius": (0.1, 0.05)}.items():
            outer, inner = (family(**{form: size}) for size in sizes)
            call = functools.partial(kn.solve, portfolio, ambiguity=outer, misspecification=inner)
            run = timed(call, warm=True)
            # The same value by another route: the operator alone, one model at a time.
            utilities = np.log(returns @ np.asarray(run.value.decide()["weights"]))
            truth = outer.tilt([inner.tilt(u).value for u in utilities]).value
            work = label(returns.shape, f"{name} by {form}")
            row = Row(work, "KL by xi", run.seconds, kl.seconds, at_most=4)
            yield row.checked(run.value.value, truth)


def gpu(small):
    shape = SMALL if small else LARGE
    work, against = label(shape, "warm on a GPU"), "our CPU path"
    if python("-c", "import jax; print(jax.default_backend())").strip() != "gpu":
        yield Row(work, against, note="not measured: JAX finds no GPU")
        return
    ours = fresh(warm_from_shape, *shape)
    theirs = fresh(warm_from_shape, *shape, env={"JAX_PLATFORMS": "cpu"})
    yield versus(work, against, ours, theirs, at_least=10)
