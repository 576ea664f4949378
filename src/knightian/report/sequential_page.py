"""`SequentialSolution.report`: the policy beside Bayes's, and the worst case state by state."""

import os
from collections.abc import Iterator

import numpy as np

from knightian.analysis.grid import rungs
from knightian.analysis.path import LAYERS, TRUSTING, Doubts
from knightian.backend import Array
from knightian.errors import BreakdownError, ConvergenceError
from knightian.readers.export import writable, write_text
from knightian.report import advice, choices, document, subjects
from knightian.report.document import Piece, section
from knightian.report.downloads import Download
from knightian.report.sequential import MOST_STATES, cells, table, where
from knightian.report.sequential_plots import panels
from knightian.report.sliders import COARSE, MEDIUM, Slider
from knightian.report.text import Heading, Paragraph, TextTable, aligned, label, listed, number
from knightian.results.solution import bayes_of
from knightian.rules.policies import Constant
from knightian.sequential import showing, verbs
from knightian.sequential.policies import Gridded
from knightian.sequential.solution import SequentialSolution

# The variables whose worst case is tabulated.
_MOST_VARIABLES = 2
# The rows of a policy that a page can carry as a file, in about 10 MB.
_MOST_DOWNLOADED = 200_000
# A difference below this share of the value is rounding.
_ROUNDING = 1e-9


def write_report(
    solution: SequentialSolution, path: str | os.PathLike[str], title: str | None
) -> None:
    solution.with_model("report")
    writable(path)
    write_text(path, document.page(title or "Decision report", _Page(solution).sections()))


def _sliders(solution: SequentialSolution) -> list[Slider]:
    doubts = solution.ambiguity, solution.misspecification
    given = [None if own is None or own.trusting else own for own in doubts]
    present = [bool(own) for own in solution.with_model("report").problem.layers.both]
    strengths, scales = COARSE if all(present) else MEDIUM, showing.spreads(solution)
    return [
        Slider.around(
            name,
            advice.doubt_about(doubt, layer, solution.words),
            doubt,
            strengths,
            rungs(scales[layer] or max(scales) or 1.0, len(strengths) * present[layer]),
            solution.words,
        )
        for layer, (name, doubt) in enumerate(zip(LAYERS, given, strict=True))
    ]


class _Page:
    def __init__(self, solution: SequentialSolution) -> None:
        self.solution, self.model = solution, solution.with_model("report")
        self.sliders, self.bayes = _sliders(solution), bayes_of(solution)
        self.situations, self.complete = showing.telling(solution, MOST_STATES)
        self.mark = "recommended" if solution.optimised else "as given"
        self._total = f"The total {label(solution.words.utility_name or 'value')}"

    def _amount(self, value: float, digits: int = 4) -> str:
        return self.solution.words.with_unit(number(value, digits))

    def sections(self) -> Iterator[str]:
        first, second = self.sliders
        title = "Recommendation" if self.solution.optimised else "Assessment"
        yield section("advice", title, self._advice())
        stops = [(i, j) for i in range(len(first.stops)) for j in range(len(second.stops))]
        yield document.explorer(self.sliders, {own: self._view(*own) for own in stops}, self.mark)
        yield section("periods", "The policy in every period", self._periods())
        yield section("sources", "What this rests on", map(Paragraph, self.solution.caveats))
        yield document.appendix(map(Paragraph, self.solution.method.splitlines()))

    def _headline(self, solution: SequentialSolution) -> Piece:
        start = solution.chosen(solution.start[None])
        if not solution.space.size or start.values[0] == -np.inf:
            return document.headline(f"{self._total} is {self._amount(solution.value)}.")
        now = choices.decision_phrase(
            Constant(solution.space, start.actions[0]), words=solution.words
        )
        then = ", and then follow this table" * (len(self.situations) > 1 and not solution.horizon)
        states = where(solution, solution.start[None])
        at = listed([f"{label(name)} at {text}" for name, (text,) in states])
        opening = f"With {at}, start" if solution.states.size or solution.models.learns else "Start"
        return document.headline(f"{opening} with {now}{then}.")

    def _policy(self, solution: SequentialSolution, title: str) -> Iterator[Piece]:
        """A row for each state and part of the action, and a column for each policy."""
        if not solution.space.size:
            return
        rivals = {title: solution}
        if self.bayes is not None and solution.optimised and not solution.trusting:
            rivals[advice.TRUSTED] = self.bayes
        chosen = [own.chosen(self.situations) for own in rivals.values()]
        found = choices.Entries.of(solution.space, np.array([own.actions for own in chosen]))
        states, titles = where(solution, self.situations), found.titles(solution.words)
        several, ruined = len(titles) > 1, np.array([own.values == -np.inf for own in chosen])
        rows = [
            [
                *(own[i] for _, own in states),
                *[part] * several,
                *np.where(ruined[:, i], "nothing avoids ruin", texts[:, i]),
            ]
            for i in range(len(self.situations))
            for part, texts in zip(titles, found.texts, strict=True)
        ]
        names = list(rivals) if several else [f"{titles[0]}, {own}" for own in rivals]
        yield TextTable(
            [*(label(name) for name, _ in states), *["decision"] * several, *names], rows
        )
        if solution.horizon is not None and solution.horizon > 1:
            yield Paragraph(f"This is for the first of {solution.horizon:,} periods.")
        if solution.models.learns:
            yield Paragraph(
                "A belief is the chance that the model in brackets is the true one, given what "
                "has been seen so far."
            )
        if not self.complete:
            yield Paragraph("These are examples. The policy has an answer for other states too.")

    def _worth(self, solution: SequentialSolution) -> Paragraph:
        horizon, discount = solution.horizon, self.model.discount
        span = (
            "all future periods" if horizon is None else f"{horizon:,} period{'s' * (horizon > 1)}"
        )
        later = f", with each counting {number(100 * discount, 6)}% as much as the one before"
        total = f"{self._total} over {span}{later * (discount < 1)}{',' * (discount < 1)} is"
        if solution.trusting:
            return Paragraph(
                f"{total} {self._amount(solution.value)} on average, if the model is right."
            )
        return Paragraph(f"{total} {self._amount(solution.value)} once the doubt is allowed for.")

    def _valued(self, policy: SequentialSolution, doubts: Doubts) -> float:
        try:
            return verbs.solved(self.model.problem, policy, *doubts, None).value
        except BreakdownError:
            return -np.inf

    def _advice(self) -> Iterator[Piece]:
        solution, bayes = self.solution, self.bayes
        yield self._headline(solution)
        yield from self._policy(solution, self.mark)
        yield self._worth(solution)
        if bayes is not None and solution.optimised:
            try:
                trusted = self._valued(solution, TRUSTING)
                exposed = self._valued(bayes, (solution.ambiguity, solution.misspecification))
            except ConvergenceError as error:
                yield Paragraph(f"The price of this caution could not be worked out. {error}")
            else:
                # Differences within the values' own errors are none.
                slack = solution.error + bayes.error + _ROUNDING * abs(bayes.value)
                gaps = bayes.value - trusted, solution.value - exposed
                cost, gain = (own * (own > slack) for own in gaps)
                yield Paragraph(
                    f"If the model is right, it is {self._amount(trusted)} on average. "
                    + advice.caution(self._amount(cost, 3), gain, self._amount(gain, 3))
                    * bool(cost or gain)
                )
        if sum(len(own.values) for own in solution.policy.periods) <= _MOST_DOWNLOADED:
            frame = solution.to_frame()
            rows = frame.itertuples(index=False)
            yield Download("Download the whole policy", "policy", list(frame), rows)

    def _view(self, i: int, j: int) -> Iterator[Piece]:
        first, second = self.sliders
        home, doubts = (i, j) == (first.home, second.home), (first.stops[i], second.stops[j])
        try:
            solution = (
                self.solution
                if home
                else self.solution.under(*doubts)
                if i or j
                else self.solution.bayes
            )
        except (BreakdownError, ConvergenceError) as error:
            yield from document.unanswered(error)
            return
        title = self.mark if home else "with this doubt" if i or j else advice.TRUSTED
        yield self._headline(solution)
        yield from self._policy(solution, title)
        yield self._worth(solution)
        rival = None if solution.trusting else self.bayes
        # The second line is of another policy, and not of this one without the doubt.
        theirs = "the best policy " * solution.optimised + advice.TRUSTED
        names = title + ", allowing for doubt" * (home and not solution.trusting), theirs
        if len(self.situations) > 1:
            yield document.gallery(panels(solution, rival, ["policy", "value"], names))
        if not solution.trusting:
            yield Heading("The worst case, state by state")
            yield from self._worst_case(solution)

    def _worst_case(self, solution: SequentialSolution) -> Iterator[Piece]:
        alive: Array = self.situations[solution.chosen(self.situations).values > -np.inf]
        if not (shifts := showing.shifts(solution, alive)[:_MOST_VARIABLES] if len(alive) else []):
            yield Paragraph(
                "In these states the policy leaves nothing for the doubt to make worse."
            )
            return
        columns = where(solution, alive)
        for shift in shifts:
            both = aligned(np.r_[shift.baseline, shift.worst].round(12).tolist(), digits=3)
            columns += [(f"{shift.title}, in {subjects.MODEL}", both[: len(alive)])]
            columns += [(f"in {subjects.FEARED}", both[len(alive) :])]
        gaps = np.abs(shifts[0].worst - shifts[0].baseline)
        most, states = int(gaps.argmax()), columns[: -2 * len(shifts)]
        at = listed([f"{label(name)} is {own[most]}" for name, own in states])
        before, after = (own[most] for _, own in columns[len(states) :][:2])
        yield Paragraph(
            "What there is to fear can depend on the state, so each has its own worst case. It "
            f"is furthest from the model where {at}: there the {label(shifts[0].title)} is "
            f"{after}, not {before}."
        )
        if len(alive) > 1:
            yield from (
                own._replace(title="") for own in panels(solution, None, ["worst case"], ())
            )
        yield table(columns)

    def _periods(self) -> Iterator[Piece]:
        """A policy with a last period changes as that draws near."""
        solution, policy = self.solution, self.solution.policy
        count = sum(len(own.values) for own in policy.periods)
        if count > _MOST_DOWNLOADED:
            yield Paragraph(f"It has {count:,} rows, too many for a page. to_frame() has them all.")
        elif len(policy.periods) > 1:
            if count > MOST_STATES or (isinstance(policy, Gridded) and policy.solved.grid.nodes):
                yield Paragraph("It is in the download, with the periods counted from 0.")
                return
            frame = solution.to_frame()
            yield Paragraph("Periods are counted from 0. The value is that of all that is to come.")
            yield table([(str(name), cells(frame[name].to_numpy())) for name in frame])
