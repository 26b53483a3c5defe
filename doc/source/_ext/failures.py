"""Folds the results of tests/stock into the rows of one table."""

import collections
import itertools

#: The words of a command that differ from one case to the next.
PARTICULAR = {
    *("echo", "computevol", "--volume", "--dry-run"),
    *("SERVER", "VOLUME", "ID", "source", "destination"),
}


def rows(cases):
    """One row for each set of findings and sequence of commands."""
    groups = collections.defaultdict(list)
    for case in cases:
        if case["cause"] and (case["findings"] or not case["ended right"]):
            groups[_shown(case), _mended(case)].append(case)
    return [(_wrong(group), *key) for key, group in sorted(groups.items())]


def score(cases):
    failures = [case for case in cases if case["cause"]]
    alone = sum(case["right with Nova alone"] for case in failures)
    advised = sum(case["ended right"] for case in failures)
    return (
        f"Of {len(failures)} failures, {alone} end right with Nova alone, "
        f"and {advised} by following the advice."
    )


def _wrong(cases):
    operations = collections.defaultdict(dict)
    for case in cases:
        operations[case["cause"]][case["operation"]] = None
    return " ".join(
        cause.format(_either(list(names))) + "."
        for cause, names in operations.items()
    )


def _either(names):
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _shown(case):
    return ", ".join(f"``{name}``" for name in case["findings"]) or "nothing"


def _mended(case):
    if not case["ended right"]:
        return "The advice is not enough."
    commands = (
        " ".join(w for w in line.split()[1:] if w not in PARTICULAR)
        for lines in case["rounds"]
        for line in lines
    )
    return ", then ".join(
        f"``{command}``" for command, _ in itertools.groupby(commands)
    )
