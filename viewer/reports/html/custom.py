"""Sections from a user's Jinja template. It runs in a sandbox, and sees plain data only."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import DictLoader, StrictUndefined, TemplateNotFound, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from timeloom.analysis.findings import clipped
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import read_text
from timeloom.formats.base.units import format_size, format_time, format_value
from timeloom.viewer.reports.html.blocks import UNKNOWN, Section, Written

_MOST_CHARACTERS = 10**6
_MOST_SECTIONS = 20
_NAME = "<user template>"


def _or_unknown(spell: Callable[..., str]) -> Callable[..., str]:
    return lambda value, *more: UNKNOWN if value is None else spell(value, *more)


class UserTemplate:
    """A mistake of syntax is refused at once, before any trace is read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        source = read_text(path, 16, "template")
        environment = ImmutableSandboxedEnvironment(
            autoescape=True, undefined=StrictUndefined, loader=DictLoader({})
        )
        spellings: dict[str, Callable[..., str]] = {
            "time": format_time,
            "size": format_size,
            "value": format_value,
            "percent": "{:.1%}".format,
        }
        for name, spell in spellings.items():
            environment.filters[name] = _or_unknown(spell)
        try:
            code = environment.compile(source, filename=_NAME)
        except TemplateSyntaxError as error:
            raise self._mistake(error.lineno, error.message or "bad syntax") from error
        except (RecursionError, SyntaxError) as error:
            raise self._mistake(None, "it nests too deeply") from error
        self._template = environment.template_class.from_code(environment, code, environment.globals)

    def _mistake(self, line: int | None, cause: str) -> TimeloomError:
        place = f"{self._path}, line {line}" if line else self._path
        return TimeloomError(f"{place}: {clipped(cause, 300).rstrip('.')}. Correct the template.")

    def sections(self, context: Mapping[str, Any]) -> list[Section]:
        """One for each `{% call section(title) %}`, and one named after the file for all outside them."""
        found: list[tuple[str, str]] = []

        def section(title: object, caller: Callable[[], str]) -> Markup:
            found.append((str(title), caller()))
            return Markup()

        try:
            rest = self._template.render({**context, "section": section})
        except Exception as error:  # A template can raise whatever its expressions do.
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == _NAME]
            cause = str(error) or type(error).__name__
            if isinstance(error, TemplateNotFound):
                cause = f"a template cannot read other files, such as {cause}"
            raise self._mistake(lines[-1] if lines else None, cause) from error
        if rest.strip():
            found.insert(0, (self._path.name.partition(".")[0].replace("_", " ").capitalize(), rest))
        if len(found) > _MOST_SECTIONS or sum(len(body) for _, body in found) > _MOST_CHARACTERS:
            limits = f"{_MOST_SECTIONS} sections or {_MOST_CHARACTERS:,} characters"
            raise self._mistake(None, f"it writes more than {limits}")
        return [
            Section(f"custom-{number}", clipped(title, 60), [Written(Markup(body))])
            for number, (title, body) in enumerate(found, 1)
        ]
