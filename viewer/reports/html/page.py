"""The frame and the look that all pages share."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from timeloom.formats.base.units import format_size, format_time, format_value

_TEMPLATES = Path(__file__).with_name("templates")
_STATIC = Path(__file__).parents[2] / "app" / "static"
_DARK = ':root[data-theme="dark"]'


def _style() -> str:
    """The viewer's colours. With no script to choose, the system does, and paper is always light."""
    light, _, dark = (_STATIC / "theme.css").read_text("utf-8").partition(_DARK)
    own = (_TEMPLATES / "page.css").read_text("utf-8")
    dark = f"@media screen and (prefers-color-scheme: dark) {{:root{dark}}}\n"
    return light[light.index(":root") :] + dark + own


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    icon = (_STATIC / "icon.svg").read_text("utf-8").replace(' xmlns="http://www.w3.org/2000/svg"', "")
    environment.globals.update(style=Markup(_style()), icon=Markup(icon), version=version("timeloom"))
    environment.filters.update(time=format_time, size=format_size, value=format_value)
    return environment


def render(template_name: str, **context: Any) -> str:
    """A template that extends `base.html` needs a `title`, and fills the blocks `main` and perhaps `nav`."""
    page = _environment().get_template(template_name).render(context)
    return page.encode(errors="backslashreplace").decode()  # A file's name need not be UTF-8.
