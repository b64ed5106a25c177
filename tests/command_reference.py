"""The part of docs/commands.md that mirrors --help. Run this file to bring it up to date."""

import inspect
import re
from pathlib import Path

import click

from timeloom.commands import cli

PAGE = Path(__file__).resolve().parent.parent / "docs" / "commands.md"
MARK = "<!-- The rest mirrors --help. To update it: .venv/bin/python tests/command_reference.py -->\n"


def contexts(command=cli.timeloom, name="timeloom", parent=None):
    """One for this command, and for each below it."""
    context = click.Context(command, parent, name, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for verb in command.list_commands(context):
            yield from contexts(command.get_command(context, verb), verb, context)


def help_and_examples(command):
    text, *examples = re.split(r"\x08\nExamples?:\n", inspect.cleandoc(command.help))
    return text.strip(), [line.strip() for block in examples for line in block.splitlines()]


def _prose(text):
    """Options and what is in single quotes become code, so that Markdown leaves their stars alone."""
    parts = re.split(r"(`[^`]*`)", text)
    code = r"(?<![\w-])(--[a-z][\w-]*|-[a-z]\b|'[^' ]*\*'|\$\w+|~/[\w./-]*\w)"
    return "".join(part if part.startswith("`") else re.sub(code, r"`\1`", part) for part in parts)


def _section(context):
    command = context.command
    text, examples = help_and_examples(command)
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)]).strip()
    yield from (f"## {context.command_path}", "", f"`{usage}`", "", _prose(text), "")
    yield from ("```", *examples, "```", "")
    records = [each.get_help_record(context) for each in command.params if isinstance(each, click.Option)]
    if options := list(filter(None, records)):
        yield from ("| Option | Meaning |", "|---|---|")
        for spelling, meaning in options:
            cells = f"`{spelling}`", _prose(" ".join(meaning.split()))
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        yield ""


def current_page():
    lines = ["", "| Command | Does |", "|---|---|"]
    lines += [f"| [`{verb}`](#timeloom-{verb}) | {text} |" for verb, text in cli.VERBS.items()]
    lines += ["", *(line for context in list(contexts())[1:] for line in _section(context))]
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
