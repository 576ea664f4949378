"""Linear and mixed-integer programs. This is the one place that calls HiGHS.

It goes through `highspy`, because the copy inside SciPy prints a line that no option turns off.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from knightian.backend import Array, Numbers

if TYPE_CHECKING:
    from scipy.sparse import sparray

Status = Literal["optimal", "stopped", "infeasible", "unbounded", "failed"]

# HiGHS's tolerances are absolute. They apply to the scaled program, whose numbers are near 1.
_TOLERANCE = 1e-9
# The least coefficient that HiGHS can be told to keep.
_LEAST_ENTRY = 1e-12
# An entry this far below the largest of its row may be rounding error, so it sets no scale.
_NOISE = 1e-14
# The rows say what size a column has. Failing them the cost does, and failing that its bounds,
# which are often generous. The last weight only picks one scale where any would do.
_COST_WEIGHT, _BOUND_WEIGHT, _RIDGE = 1e-3, 1e-6, 1e-10

_STATUSES: dict[str, Status] = {
    "kOptimal": "optimal",
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kTimeLimit": "stopped",
    "kIterationLimit": "stopped",
    "kSolutionLimit": "stopped",
}


@dataclass(frozen=True)
class Outcome:
    """Attributes:
    x: the best feasible point found, if any. Its whole numbers are exact.
    objective: its cost, or ∞ if there is none.
    bound: no feasible point costs less.
    duals: the rate at which the least cost changes with each row's active bound. Only a program
        with no whole numbers that was solved has them.
    work: the nodes used or, with no whole numbers, the simplex iterations.
    message: what HiGHS said.
    """

    status: Status
    x: Array | None = None
    objective: float = np.inf
    bound: float = -np.inf
    duals: Array | None = None
    work: int = 0
    message: str = ""


def minimise(
    cost: Array,
    matrix: "Array | sparray | None" = None,
    lower: Numbers = -np.inf,
    upper: Numbers = np.inf,
    low: Numbers = -np.inf,
    high: Numbers = np.inf,
    whole: Array | bool = False,
    *,
    most: int | None = None,
    seconds: float | None = None,
) -> Outcome:
    """The least `cost·x` with `lower ≤ matrix·x ≤ upper`, `low ≤ x ≤ high` and `x[whole]` whole.

    The matrix is dense or sparse. `most` limits the nodes of branch and bound or, with no whole
    numbers, the simplex iterations. Without `seconds`, the answer is the same on any machine.
    """
    from scipy import sparse

    cost = np.asarray(cost, float)
    entries = sparse.csr_array((0, len(cost)) if matrix is None else matrix, dtype=float).tocoo()
    lower, upper = (np.full(entries.shape[0], side, float) for side in (lower, upper))
    low, high = (np.full(len(cost), side, float) for side in (low, high))
    whole = np.full(len(cost), whole, bool)
    if (
        not np.isfinite(np.r_[cost, entries.data]).all()
        or np.isnan(np.r_[lower, upper, low, high]).any()
    ):
        return Outcome("failed", message="A coefficient is not finite, or a bound is NaN.")
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
    program = _Program(cost, entries, lower, upper, low, high, whole)
    try:
        return _solve(program, most, seconds)
    except (ValueError, RuntimeError, IndexError, OverflowError, MemoryError) as error:
        # These are what the exceptions of C++ turn into.
        return Outcome("failed", message=f"HiGHS raised {error!r}.")


@dataclass(frozen=True)
class _Program:
    cost: Array
    entries: Any
    lower: Array
    upper: Array
    low: Array
    high: Array
    whole: Array


def _least_size(first: Array, second: Array) -> Array:
    """The smaller of two bounds in size, leaving out 0 and ∞. It is 0 if neither is left."""
    sizes = np.abs([first, second])
    least = np.where(sizes > 0, sizes, np.inf).min(0)
    return np.where(least < np.inf, least, 0)


def _largest(row: Array, sizes: Array, count: int) -> Array:
    largest = np.zeros(count)
    np.maximum.at(largest, row, sizes)
    return largest


def _column_units(program: _Program) -> Array:
    """Curtis and Reid's scaling: the units that bring the entries nearest to 1, by least squares
    in logarithms. So it does not matter in what units the rows and columns came."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    entries, (count, size) = program.entries, program.entries.shape
    if program.whole.all():
        return np.ones(size)
    # The cost and the columns' bounds are two more rows, and the rows' bounds one more column.
    rows, columns = np.arange(count), np.arange(size)
    bounds = _least_size(program.low, program.high)
    row = np.r_[entries.row, np.full(size, count), rows, np.full(size, count + 1)]
    column = np.r_[entries.col, columns, np.full(count, size), columns]
    sizes = np.abs(np.r_[entries.data, program.cost])
    own = row[: len(sizes)]
    sizes = np.r_[
        np.where(sizes > _NOISE * _largest(own, sizes, count + 1)[own], sizes, 0),
        _least_size(program.lower, program.upper),
        np.divide(1, bounds, out=np.zeros(size), where=bounds > np.finfo(float).tiny),
    ]
    row, column, logs = row[sizes > 0], column[sizes > 0], np.log2(sizes[sizes > 0])
    weight = np.r_[np.ones(count), _COST_WEIGHT, _BOUND_WEIGHT][row]
    # A whole number keeps its unit, as do the row and the column that hold bounds.
    free = np.r_[np.ones(count + 1, bool), False, ~program.whole, False]
    design = sparse.csc_array(
        (np.ones(2 * len(row)), (np.tile(np.arange(len(row)), 2), np.r_[row, count + 2 + column])),
        shape=(len(row), len(free)),
    )[:, free]
    weighted = design.T @ sparse.diags_array(weight)
    normal = weighted @ design + _RIDGE * sparse.eye_array(design.shape[1])
    powers = np.zeros(len(free))
    powers[free] = spsolve(normal.tocsc(), -(weighted @ logs))
    return 2.0 ** np.round(powers[count + 2 : -1])


def _unit(size: Array) -> Array:
    """A power of two near this size, so that dividing by it loses no digits."""
    return 2.0 ** np.round(np.log2(np.where(size > 0, size, 1)))


def _solve(program: _Program, most: int | None, seconds: float | None) -> Outcome:
    import highspy

    entries, whole, units = program.entries, program.whole, _column_units(program)
    data, cost = entries.data * units[entries.col], program.cost * units
    row_units = _unit(_largest(entries.row, np.abs(data), entries.shape[0]))
    cost_unit = float(_unit(np.abs(cost).max(initial=0)))

    model = highspy.HighsLp()
    model.num_row_, model.num_col_ = entries.shape
    model.col_cost_ = cost / cost_unit
    model.col_lower_, model.col_upper_ = program.low / units, program.high / units
    model.row_lower_, model.row_upper_ = program.lower / row_units, program.upper / row_units
    model.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
    model.a_matrix_.start_ = np.searchsorted(entries.row, np.arange(entries.shape[0] + 1))
    model.a_matrix_.index_, model.a_matrix_.value_ = entries.col, data / row_units[entries.row]
    if whole.any():
        model.integrality_ = [highspy.HighsVarType(int(own)) for own in whole]

    highs = _run(
        model, "mip_max_nodes" if whole.any() else "simplex_iteration_limit", most, seconds
    )
    name, info, solution = highs.getModelStatus().name, highs.getInfo(), highs.getSolution()
    status = _STATUSES.get(name, "failed")
    if name == "kUnboundedOrInfeasible":
        # With no cost it cannot be unbounded, so that tells the two apart.
        model.col_cost_ = np.zeros(len(cost))
        plain = _run(model, "mip_max_nodes", most, seconds).getModelStatus().name
        status = "unbounded" if plain == "kOptimal" else _STATUSES.get(plain, "failed")
    work = max(info.mip_node_count if whole.any() else info.simplex_iteration_count, 0)
    x, objective, duals = None, np.inf, None
    bound = np.inf if status == "infeasible" else -np.inf
    if status in {"optimal", "stopped"}:
        if info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible:
            x = np.array(solution.col_value) * units
            x = np.clip(np.where(whole, np.round(x), x), program.low, program.high) + 0.0
            objective = float(program.cost @ x)
        elif status == "optimal":
            return Outcome("failed", work=work, message="HiGHS's optimum is not feasible.")
        if whole.any():
            bound = min(info.mip_dual_bound * cost_unit, objective)
        elif status == "optimal":
            bound, duals = objective, np.array(solution.row_dual) * cost_unit / row_units
    return Outcome(status, x, objective, bound, duals, work, name.removeprefix("k"))


def _run(model: Any, limit: str, most: int | None, seconds: float | None) -> Any:
    import highspy

    highs = highspy.Highs()  # type: ignore[no-untyped-call, unused-ignore]
    options: dict[str, Any] = {
        "output_flag": False,
        "primal_feasibility_tolerance": _TOLERANCE,
        "dual_feasibility_tolerance": _TOLERANCE,
        "mip_feasibility_tolerance": _TOLERANCE,
        "mip_abs_gap": _TOLERANCE,
        "mip_rel_gap": 0.0,
        "small_matrix_value": _LEAST_ENTRY,
        limit: None if most is None else int(most),
        "time_limit": None if seconds is None else max(float(seconds), 0.0),
    }
    for name, value in options.items():
        if value is not None:
            highs.setOptionValue(name, value)
    if highs.passModel(model) != highspy.HighsStatus.kError:
        highs.run()
    return highs
