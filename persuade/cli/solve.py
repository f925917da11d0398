"""The commands that start from a problem file, and the flags that replace its keys."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, make_dataclass, replace
from functools import partial
from importlib import resources
from typing import TYPE_CHECKING, Any

import persuade
from persuade.cli import flags
from persuade.cli.flags import Number, Reading, Text, Texts, argument, option, switch
from persuade.cli.runner import Reporting, Result, Run, report_of
from persuade.errors import InfeasibleError, PersuadeError, Setting
from persuade.io.atomic import atomic_output
from persuade.model.options import OPTIONS, Option, options_of

if TYPE_CHECKING:
    from persuade.io.problems.file import ProblemFile

NORM = option("T", "The ECE's exponent: 1 or more, or inf.")


def _flags_for(*functions: str) -> Any:
    """Return a group of flags: one for each option of these public functions."""
    members = [(name, *_flag(each)) for name, each in options_of(*functions).items()]
    return make_dataclass("OptionFlags", members, frozen=True)


def _flag(each: Option) -> tuple[Any, Any]:
    """Return the type of an option's flag, and the flag."""
    if each.kind is bool:
        return bool, switch(Setting(each.name).as_flag(), each.help)
    repeated = {list[float]: "Q", dict[str, float]: "ACTION=X", list[str]: "TEXT"}
    if metavar := repeated.get(each.kind):
        return Texts, option(metavar, f"{each.help} Repeat it for each.")
    return each.kind | None, option({float: "X", int: "N", str: "NAME"}[each.kind], each.help)


def _as_key(name: str, typed: Any) -> Any:
    """Return a flag's value as a problem file would hold it, or None if it was not given."""
    flag, kind = Setting(name).as_flag(), OPTIONS[name].kind if name in OPTIONS else None
    if typed is None or typed is False or typed == []:
        return None
    if kind == list[float]:
        # One comma is more likely a decimal comma than a row, and gets the error for that.
        number = partial(flags.number, flag)
        return [[*map(number, x.split(","))] if x.count(",") > 1 else number(x) for x in typed]
    return flags.by_name(flag, typed, "ACTION", "rate") if kind == dict[str, float] else typed


SolveFlags: Any = _flags_for("solve", "fit")  # --confidence selects `fit`
FitFlags: Any = _flags_for("fit")
FrontierFlags: Any = _flags_for("frontier")
WorstCaseFlags: Any = _flags_for("worst_case")
ContractFlags: Any = _flags_for("contract")


@dataclass(frozen=True)
class _ColumnFlags:
    probability: Text = option("COLUMN", "The prior's true probabilities.")
    score: Text = option("COLUMN", "Scores to learn the prior from.")
    outcome: Text = option("COLUMN", "The outcomes that go with scores.")
    weight: Text = flags.WEIGHT
    positive: Text = flags.POSITIVE


@dataclass(frozen=True)
class PriorFlags(Reading, _ColumnFlags):
    """Flags for a prior that is columns of a table."""

    where: Texts = flags.WHERE


@dataclass(frozen=True)
class CaseFlags(PriorFlags):
    """Those, and flags for cases that differ in more than one probability."""

    group: Texts = option("COLUMN", "Groups, each within its own budget. Repeat to cross.")
    stake: Texts = option("COLUMN", "Scales the principal's payoff: one, or one for each action.")
    probabilities: Texts = option("COLUMN", "As --probability, repeated for each outcome.")
    scores: Texts = option("COLUMN", "As --score, repeated for each outcome.")


@dataclass(frozen=True)
class Files:
    """The problem, and the tables that replace its own."""

    problem: str = argument("PROBLEM", "A TOML file, as `persuade init` writes.")
    tables: Texts = argument("TABLE", "Files to take the prior from, if not its own.", default=None)

    def load(self, run: Run, needs: Collection[str], *groups: Any, **more: Any) -> ProblemFile:
        """Read the problem, with the keys that some `groups` of flags and `more` replace."""
        from persuade.io.problems.file import read_problem

        keys = more | {name: _as_key(name, x) for each in groups for name, x in vars(each).items()}
        problem = read_problem(self.problem, needs=needs, overrides=keys, tables=self.tables or ())
        saves = [name for name in vars(self) if name.startswith("save")]
        run.claim(problem.inputs, {Setting(name).as_flag(): getattr(self, name) for name in saves})
        run.sources |= {"Problem file": self.problem, "Prior from": problem.origin}
        largest = max(problem.eps.values()) if isinstance(problem.eps, dict) else problem.eps or 0
        if largest >= 1:
            run.notes.append(f"eps = {largest:g} allows any predictor. For 1%, write 0.01.")
        return problem


@dataclass(frozen=True)
class SolutionFlags(Files):
    """Those, the budget, and where the solution goes."""

    eps: Number = option("X", "The budget: the most calibration error (ECE) allowed.")
    group_eps: Texts = option("GROUP=X", "In place of --eps, one group's budget. Repeat for each.")
    norm: Number = NORM
    save: Text = option("FILE", "Save the solution, for `persuade verify`.")
    save_predictor: Text = option("FILE", "Save only the predictor, for `persuade apply`.")

    def request(self, run: Run, party: str, *groups: Any) -> ProblemFile:
        """Read a problem that has a budget, a prior and the payoffs of one `party`."""
        eps = flags.budget(self.eps, self.group_eps)
        return self.load(run, ("eps", "prior", party), *groups, eps=eps, norm=self.norm)


def init(
    *,
    path: str = argument("FILE", "A new file. By default, problem.toml.", default="problem.toml"),
    run: Run,
) -> Result:
    """Write a starter problem, with every key explained.

    A file that exists is never replaced.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml
    """
    if os.path.lexists(path):
        raise PersuadeError(f"{path} already exists. Name a new file, or delete that one")
    text = resources.files("persuade.cli").joinpath("starter.toml").read_text(encoding="utf-8")
    for name, each in OPTIONS.items():  # the last section lists the options, each turned off
        if each.example is not None:
            text += f"# {f'{name} = {each.example}':36}  # {each.help}\n"
    with atomic_output(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return Result(f"Wrote {path}. Edit it, then give it to `persuade solve`.", {"output": path})


def solve(*, given: SolutionFlags, run: Reporting, options: SolveFlags, prior: CaseFlags) -> Result:
    """Find the best predictor within a calibration budget.

    Each flag replaces the problem's key of the same name, and tables replace its prior. They are
    streamed, but held in memory for --confidence, and for cases with groups, stakes or more
    outcomes. With --confidence it does what `persuade fit` does.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --eps 0.1 --decimals 2 --report judge.html
      persuade solve judge.toml forecasts.csv --score forecast --outcome outcome
    """
    problem = given.request(run, "principal", prior, options)
    promised = problem.options.get("confidence") or problem.options.get("approximate")
    return _answer(_fitted(run, problem) if promised else _solved(run, problem, "solve"))


def fit(
    *,
    given: SolutionFlags,
    principal: str = option("NAME", "What the report calls the principal.", default=""),
    agent: str = option("NAME", "What the report calls the agent.", default=""),
    run: Reporting,
    options: FitFlags,
    prior: CaseFlags,
    cluster: Texts = flags.CLUSTERS,
) -> Result:
    """Learn a rule whose promises hold on new cases.

    It needs a table's scores and outcomes, and keeps the budget and every constraint with 95%
    confidence, or that of --confidence. --approximate needs about a third as many rows, and allows
    --weight and --cluster. Each other flag replaces the problem's key of the same name.

    \b
    Example:
      persuade init judge.toml
      persuade fit judge.toml forecasts.csv --score forecast --outcome outcome \\
          --approximate --monotone --decimals 2 --save rule.json --report rule.html
    """
    from persuade.model.joint import PARTIES

    problem = given.request(run, "principal", prior, options)
    parties = principal or PARTIES[0], agent or PARTIES[1]
    return _answer(_fitted(run, problem, cluster or ()), parties=parties)


def frontier(
    *,
    files: Files,
    eps: Number = option("X", "Also give the value at this budget."),
    norm: Number = NORM,
    target: Number = option("VALUE", "Also give the least budget that reaches this value."),
    run: Reporting,
    options: FrontierFlags,
    prior: CaseFlags,
) -> Result:
    """Find what every calibration budget is worth.

    Each flag but --target replaces the problem's key of the same name. --monotone is refused.

    \b
    Example:
      persuade init judge.toml
      persuade frontier judge.toml --target 0.9 --report frontier.html
    """
    problem = files.load(run, ("prior", "principal"), prior, options, eps=eps, norm=norm)
    chosen, states = _options(run, problem, "frontier"), _prior_of(run, problem)
    run.display.step("Tracing the frontier")
    curve = persuade.frontier(states, problem.utilities, problem.norm, **chosen)

    answers, asides, budget, value, least = [], list[str](), problem.eps, None, None
    if target is not None:
        least = curve.least_eps(target)
        answers.append(f"The least eps that reaches a value of {target:g} is {least:.6g}.")
    if isinstance(budget, dict):
        run.notes.append("A frontier gives all groups one budget, so their own were not used.")
        budget = None
    elif budget is not None:
        # A budget in the problem's file is there for `solve`, and is not this command's question.
        at_budget = asides if eps is None else answers
        try:
            value = curve(budget)
            at_budget.append(f"At eps = {budget:g} the principal gets {value:.6g}.")
        except InfeasibleError:
            at_budget.append(f"No predictor meets the request within eps = {budget:g}.")
    asked = {"eps": budget, "value": value, "target": target, "least_eps": least}
    text = "\n\n".join(filter(None, ["\n".join(answers), curve.summary().text(), *asides]))
    return Result(text, curve.to_dict() | asked, report_of(curve, answers=answers))


def worst_case(
    *, given: SolutionFlags, options: WorstCaseFlags, run: Reporting, prior: CaseFlags
) -> Result:
    """Find the least that the agent can get within a budget.

    A constant forecast is perfectly calibrated, so a budget alone promises little: also ask for
    --min-resolution. The principal's payoffs are not needed. Each flag replaces the problem's
    key of the same name.

    \b
    Example:
      persuade init judge.toml
      persuade worst-case judge.toml --eps 0.02 --min-resolution 0.9 --report worst.html
    """
    problem = given.request(run, "agent", prior, options)
    return _answer(_solved(run, problem, "worst_case"))


def contract(*, files: Files, options: ContractFlags, run: Reporting, prior: PriorFlags) -> Result:
    """Find what to demand of a forecaster, and how to check it.

    It gives a budget and a resolution that cap the agent's loss, and the rows that an audit
    needs. `persuade audit --problem FILE --max-loss X` then holds a sample against them.

    \b
    Example:
      persuade init judge.toml
      persuade contract judge.toml --max-loss 0.5 --report contract.html
    """
    problem = files.load(run, ("prior", "agent", "max_loss"), prior, options)
    terms = terms_of(run, problem, **_options(run, problem, "contract"))

    data = terms.to_dict()
    data["audit_rows"] = data.pop("rows")  # "rows" counts those of a table that was read
    return Result(terms.summary().text(), data, report_of(terms, utilities=problem.utilities))


def _answer(solution: persuade.Solution, **page: Any) -> Result:
    """Return a solution in each form that can be asked for."""
    saves = {"--save-predictor": solution.predictor, "--save": solution}
    return Result(repr(solution), solution.to_dict(), report_of(solution, **page), saves)


def _options(run: Run, problem: ProblemFile, function: str) -> dict[str, Any]:
    """Return the options that are set and that a public function takes. Note the others."""
    taken = options_of(function)
    if unused := ", ".join(name for name in problem.options if name not in taken):
        run.notes.append(f"These options do not apply here, and were not used: {unused}.")
    return {name: value for name, value in problem.options.items() if name in taken}


def _prior_of(run: Run, problem: ProblemFile) -> persuade.Prior | persuade.Cases:
    """Return the prior, after reading its table if it has one."""
    assert problem.prior is not None
    if isinstance(problem.prior, persuade.Prior):
        return problem.prior
    scan = problem.prior.scan(run.display.step("Reading"))
    prior = problem.prior.source(scan, problem.utilities)
    run.count(scan.used, scan.dropped)
    run.notes += scan.notes()
    return prior


def _solved(run: Run, problem: ProblemFile, function: str) -> Any:
    """Return what `solve` or `worst_case` makes of a problem."""
    chosen, prior = _options(run, problem, function), _prior_of(run, problem)
    run.display.step("Solving")
    solver = getattr(persuade, function)
    return solver(prior, problem.utilities, problem.eps, problem.norm, **chosen)


def terms_of(run: Run, problem: ProblemFile, **options: Any) -> persuade.auditing.Contract:
    """Return the contract for a problem's prior and agent."""
    if problem.norm != 1:
        run.notes.append(f"A contract's ECE has norm 1, so norm = {problem.norm:g} was not used.")
    if isinstance(prior := _prior_of(run, problem), persuade.Cases):
        raise PersuadeError("a contract needs one probability for each case, and no stake or group")
    run.display.step("Trying terms")
    return persuade.contract(prior, problem.utilities, **options)


def _fitted(run: Run, problem: ProblemFile, cluster: Sequence[str] = ()) -> persuade.Solution:
    from persuade.io.tables.table import as_arguments

    if isinstance(prior := problem.prior, persuade.Prior | None) or "outcome" not in prior.names:
        raise PersuadeError("a promise on new cases needs a table's score and outcome as the prior")
    options = _options(run, problem, "fit")
    seed, prior = options.pop("seed", 0), replace(prior, names={**prior.names, "cluster": cluster})
    scan = prior.scan(run.display.step("Reading"))
    columns = as_arguments(prior.columns, scan.read())
    if scan.dropped:
        raise PersuadeError(
            f"{scan.dropped:,} of {scan.used + scan.dropped:,} rows miss a value. They may differ"
            " from the rest, so nothing can be promised without them. Fill them in, or delete them"
            " if the rule will not meet such cases"
        )
    run.sources |= {"Prior from": str(prior), "Seed": str(seed)}
    run.count(scan.used, 0)
    run.display.step("Fitting")
    options |= {"utilities": problem.utilities, "eps": problem.eps, "norm": problem.norm}
    return persuade.fit(**columns, rng=seed, **options)
