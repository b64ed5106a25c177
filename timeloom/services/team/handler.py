"""What every page of the server has in common."""

import re
import shlex
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.catalogue.store import Which
from timeloom.services.team.state import Team
from timeloom.viewer.reports.html.page import render
from timeloom.web.errors import Refused
from timeloom.web.routing import Handler

_MOST_LABELS = 50


def link(path: str, **arguments: object) -> str:
    query = urlencode({name: value for name, value in arguments.items() if value})
    return f"{path}?{query}" if query else path


def label_search(name: str, value: str) -> str:
    return f"{shlex.quote(name)}={shlex.quote(value)}"


def moment(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).strftime("%Y-%m-%d %H:%M:%S")


def chosen_by(search: str) -> Which:
    """`NAME=VALUE` is a label that must be equal, and any other word must occur."""
    try:
        words = shlex.split(search)
    except ValueError:  # A quote is left open.
        words = search.split()
    labels, rest = {}, []
    for word in words:
        if found := re.fullmatch(r"(\w[^=]*)=(.*)", word, re.DOTALL):
            labels[found[1]] = found[2]
        else:
            rest.append(word)
    if len(labels) > _MOST_LABELS:
        raise TimeloomError(f"the search has too many labels. Give at most {_MOST_LABELS}.")
    return Which(labels, " ".join(rest))


class PageHandler(Handler):
    problem_title = "That cannot be shown"

    def initialize(self, team: Team) -> None:
        self.team = team

    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header("Content-Security-Policy", "frame-ancestors 'none'; form-action 'self'")
        self.set_header("Referrer-Policy", "same-origin")

    def prepare(self) -> None:
        self.team.listener.set_cookie(self, "/")

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        return value.decode(errors="replace")

    def given(self, name: str, default: str = "") -> str:
        return self.get_query_argument(name, "") or default

    def number(self, name: str, default: int) -> int:
        text = self.given(name, str(default))
        if not re.fullmatch("[1-9][0-9]{0,11}", text):
            raise TimeloomError(f"{text!r} will not do for `{name}`. Give a whole number from 1 up.")
        return int(text)

    def show(self, template: str, **context: Any) -> None:
        shared = {"q": self.given("q"), "link": link, "label_search": label_search, "moment": moment}
        self.finish(render(template, **shared, here=self.request.path, **context))

    def write_refusal(self, refused: Refused) -> None:
        if self.wants_json:
            return super().write_refusal(refused)
        self.set_status(refused.status)
        self.show("team/problem.html", title=self.problem_title, problem=str(refused))
