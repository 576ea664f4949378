"""Solves a program by whatever it needs: one path, several starts, or a choice of scenarios."""

from functools import partial

from knightian.backend import Array
from knightian.solvers.constrained import chances, finish, integers, starts
from knightian.solvers.constrained.interior import Precision
from knightian.solvers.constrained.program import Program

# The last rounding of a solve that only gives another its start.
ROUGH = 1e-4


def search(
    program: Program,
    atoms: list[int],
    start: Array,
    lengths: Array,
    precision: Precision,
    afar: bool,
) -> chances.Kept:
    """`atoms` are the places of the chances on finitely many scenarios. A program that is not
    convex is searched from `afar`, or only from the start."""
    solver = partial(integers.solve, precision=precision)
    if not afar and not atoms:
        return chances.Kept(solver(program, start, lengths), program, {})
    if not atoms:
        return chances.Kept(starts.best(program, start, lengths, solver), program, {})
    if not all(chances.is_ordered(program.limits[place]) for place in atoms):
        rough = partial(finish.solve, precision=precision._replace(last=ROUGH, centred=1.0))
        smooth = starts.best(program, start, lengths, rough)
        start, lengths = smooth.z, smooth.lengths
    return chances.settled(program, atoms, start, lengths, solver)
