"""How much solving a page does: its sliders' stops, their tolerance, and what is reused."""

from contextlib import suppress
from dataclasses import replace

from knightian.analysis import grid
from knightian.analysis.path import LAYERS, TRUSTING, Path
from knightian.engine.job import Job
from knightian.errors import BreakdownError, ConvergenceError
from knightian.report import advice, phrases, sensitivity
from knightian.report.sliders import BARE, COARSE, FINE, MEDIUM, Slider, is_extreme
from knightian.results.solution import Solution

# Points that are laid anew for each solve make it slow once they are this many.
_MANY_SCENARIOS = 250_000
# Quadrature then works to this tolerance at the other stops, as Sobol points always do.
_ROUGH = 1e-3
# A solution on more points is not kept until its view is written, and is found again.
_MOST_KEPT = 2_000_000


def _is_heavy(solution: Solution, job: Job) -> bool:
    return not job.recipe.exact and solution.worst_case.scenarios > _MANY_SCENARIOS


def path_for(solution: Solution, job: Job) -> Path:
    """It knows the solutions that the page's other sections need in any case."""
    if _is_heavy(solution, job) and not job.sampled:
        job = replace(job, tolerance=max(job.tolerance or 0, _ROUGH))
    fixed = None if solution.optimised else solution.policy
    path = Path(job, fixed, keeps=solution.worst_case.scenarios <= _MOST_KEPT)
    if path.options is None:
        given = {name: doubt for name, doubt, _ in phrases.doubted(solution)}
        first, second = map(given.get, LAYERS)
        with suppress(BreakdownError, ConvergenceError):
            path.remember(TRUSTING, solution.bayes)
            if first and second:
                path.remember((first, None), solution.ambiguity_only)
        path.remember((first, second), solution)
    return path


def sliders(solution: Solution, path: Path) -> list[Slider]:
    given = {name: doubt for name, doubt, _ in phrases.doubted(solution)}
    layers = grid.doubtable(path)
    if solution.origin.pooled:
        layers = LAYERS[1] not in given, LAYERS[1] in given
    costly = path.costly or path.problem.constrained or sensitivity.is_intricate(path)
    strengths = (FINE, MEDIUM, COARSE, BARE)[all(layers) + costly + _is_heavy(solution, path.job)]
    found = []
    for layer, name in enumerate(LAYERS):
        doubt = given.get(name)
        unscaled = is_extreme(doubt) if doubt else layers[layer]
        ladder = grid.ladder(path, layer, len(strengths) * unscaled)
        about = advice.about(solution, doubt, layer)
        found.append(Slider.around(name, about, doubt, strengths, ladder, solution.origin.words))
    return found
