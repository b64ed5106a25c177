"""The part of docs/commands.md that mirrors --help. Run this file to bring it up to date."""

import inspect
import re
from collections import Counter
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


def _options(context):
    """Each option's long name, spelling and meaning."""
    options = (each for each in context.command.params if isinstance(each, click.Option) and not each.hidden)
    return [(max(each.opts, key=len), *each.get_help_record(context)) for each in options]


def _listed(options):
    lines = [f"- `{spelling}`: {_prose(' '.join(meaning.split()))}" for _, spelling, meaning in options]
    return [*lines, ""] if lines else []


def _shared(commands):
    """The options that several commands have. Of a name with several meanings, only the commonest."""
    shared = {}
    for option, count in Counter(each for context in commands for each in _options(context)).most_common():
        if count > 1:
            shared.setdefault(option[0], option)
    return sorted(shared.values())


def _section(context, shared):
    command, options = context.command, _options(context)
    summary = " ".join(help_and_examples(command)[0].split("\n\n")[0].split())
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)]).replace(" [OPTIONS]", "")
    yield from (f"## {context.command_path}", "", f"`{usage}`", "", _prose(summary), "")
    yield from _listed(option for option in options if option not in shared)
    if names := [f"`{option[0]}`" for option in options if option in shared]:
        yield from (f"[Shared](#shared-options): {', '.join(names)}.", "")


def current_page():
    commands = list(contexts())[1:]
    shared = _shared(commands)
    lines = ["", "## Shared options", "", *_listed(shared)]
    lines += [line for context in commands for line in _section(context, shared)]
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
