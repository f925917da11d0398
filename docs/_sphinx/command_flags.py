"""The directive `command-flags`: a section for each command, made from its own help."""

import re

import typer
from docutils import nodes
from sphinx.util.docutils import SphinxDirective

from persuade.cli import app as program


def prose(text):
    """Make a paragraph in which flags, and words in backquotes, are set as code."""
    parts = re.split(r"(`[^`]+`|--[a-z][a-z-]*)", " ".join(text.split()))
    paragraph = nodes.paragraph()
    for index, part in enumerate(parts):
        paragraph += nodes.literal(text=part.strip("`")) if index % 2 else nodes.Text(part)
    return paragraph


def section(name, command, parent):
    context = typer.Context(command, parent=parent, info_name=name)
    result = nodes.section("", nodes.title(text=name), ids=[name])
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    result += nodes.literal_block(text=usage, language="text")
    for paragraph in command.help.split("\n\n"):
        if paragraph.startswith("\b"):
            lines = [line.removeprefix("  ") for line in paragraph.splitlines()[2:]]
            result += nodes.literal_block(text="\n".join(lines), language="sh")
        else:
            result += prose(paragraph)
    rows = nodes.tbody()
    for parameter in command.params:
        flag, meaning = parameter.get_help_record(context)
        flag = flag.partition(" <")[0]  # Typer adds an argument's Python type
        cells = nodes.paragraph("", "", nodes.literal(text=flag)), prose(meaning)
        rows += nodes.row("", *(nodes.entry("", cell) for cell in cells))
    columns = nodes.colspec(colwidth=1), nodes.colspec(colwidth=2)
    result += nodes.table("", nodes.tgroup("", *columns, rows, cols=2))
    return result


class CommandFlags(SphinxDirective):
    def run(self):
        group = typer.main.get_command(program)
        parent = typer.Context(group, info_name="persuade")
        return [
            section(name, group.get_command(parent, name), parent)
            for name in group.list_commands(parent)
        ]


def setup(app):
    app.add_directive("command-flags", CommandFlags)
