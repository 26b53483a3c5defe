"""Directives for the parts of the manual that are made from the code."""

import argparse
import collections
import json
import pathlib
import textwrap

import failures
import routes
from sphinx.util.docutils import SphinxDirective

from computevol.cmd.main import COMMANDS, Program
from computevol.policy.diagnosis.findings import KINDS
from computevol.policy.unattended import USUAL

FIGURES = pathlib.Path(__file__).parent.parent / "figures"


def table(rows):
    lines = [".. list-table::", "   :header-rows: 1", ""]
    for row in rows:
        for index, cell in enumerate(row):
            lines.append(f"   {' ' if index else '*'} - {cell}")
    return "\n".join(lines)


def text(value):
    return str(value).replace("--", "-\\-").replace("*", "\\*")


def findings():
    return table(
        [("Finding", "Risk", "What is wrong", "What mends it")]
        + [
            (f"``{k.name}``", k.risk, text(k.meaning), text(k.mends))
            for k in KINDS
        ]
    )


def unattended():
    names = ", ".join(f"``{name}``" for name in USUAL)
    return f"By default, these kinds are allowed: {names}."


def commands():
    program, parts = Program(), []
    for name, (_, summary) in COMMANDS.items():
        command = program.command_manager.find_command([name])[0]
        parser = argparse.ArgumentParser(f"computevol {name}", add_help=False)
        command(program, None, name).add_arguments(parser)
        shown = textwrap.indent(parser.format_help(), "   ")
        parts.append(f".. rubric:: {name}\n\n{summary}\n\n::\n\n{shown}")
    return "\n".join(parts).replace("\n::\n", "\n.. code-block:: text\n")


def diagram():
    edges = collections.defaultdict(dict)
    for _, path in routes.all_routes():
        for before, steps, after in path:
            edges[before, after].update(dict.fromkeys(steps))
    lines = ["digraph {", "node [shape=box, style=rounded]"]
    lines += [f"{each} [style=dashed]" for each in routes.PASSING]
    for (before, after), steps in edges.items():
        label = "".join(f" {step}\\l" for step in steps)
        lines.append(f'{before} -> {after} [label="{label}", fontsize=10]')
    return ".. graphviz::\n\n" + textwrap.indent("\n".join(lines) + "}", "   ")


def steps():
    return table(
        [("Request", "Steps, when nothing fails")]
        + [
            (name, ", ".join(s for _, some, _ in path[1:] for s in some))
            for name, path in routes.all_routes()
        ]
    )


def figures(name):
    rows = json.loads((FIGURES / f"{name}.json").read_text())
    return table([rows[0], *(map(text, row.values()) for row in rows)])


def stock():
    cases = json.loads((FIGURES / "stock.json").read_text())
    head = ("What went wrong", "What ``explain`` shows", "What mends it")
    return f"{table([head, *failures.rows(cases)])}\n\n{failures.score(cases)}"


def plot():
    """Each side's time, as a multiple of the floor's."""
    rows = json.loads((FIGURES / "speed.json").read_text())
    colours = {"floor": "#999", "computevol": "#1b7837", "nova": "#b35806"}
    shapes, y = [], 0
    for row in rows:
        shapes.append(f'<text y="{y + 30}">{row["work"]}</text>')
        for side, colour in colours.items():
            times = row[f"{side}, ms"] / row["floor, ms"]
            shapes.append(
                f'<rect x="160" y="{y}" width="{times * 50:.0f}" height="14" '
                f'fill="{colour}"/><text x="{165 + times * 50:.0f}" '
                f'y="{y + 12}">{side} {times:.2f}</text>'
            )
            y += 16
        y += 12
    return (
        f'.. raw:: html\n\n   <svg viewBox="0 0 720 {y}" font-size="12" '
        f'role="img"><title>Time, as a multiple of the floor</title>'
        f"{''.join(shapes)}</svg>"
    )


class Generated(SphinxDirective):
    """``.. generated:: NAME [ARGUMENT]``"""

    required_arguments = optional_arguments = 1

    def run(self):
        name, *arguments = self.arguments
        makers = (findings, commands, diagram, steps, figures, stock, plot)
        makers += (unattended,)
        make = next(each for each in makers if each.__name__ == name)
        self.env.note_reread()
        return self.parse_text_to_nodes(make(*arguments))


def setup(app):
    app.add_directive("generated", Generated)
