"""What every page of the server has in common."""

import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import display_name
from timeloom.services.catalogue.store import Which
from timeloom.services.catalogue.text import ranks_held
from timeloom.services.team.labels import chosen_by, label_search
from timeloom.services.team.state import Team
from timeloom.viewer.reports.html.page import render
from timeloom.web.errors import Refused
from timeloom.web.routing import PAGE_POLICY, Handler, wants_page

RUN_NUMBER = "[0-9]{1,18}"
READ_ONLY = "this token is read-only. Use the one that `timeloom serve` printed."


def link(path: str, **arguments: object) -> str:
    query = urlencode({name: value for name, value in arguments.items() if value})
    return f"{path}?{query}" if query else path


def moment(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).strftime("%Y-%m-%d %H:%M:%S")


class PageHandler(Handler):
    problem_title = "That cannot be shown"
    needs_full_token = False  # Even for reading.

    def initialize(self, team: Team) -> None:
        self.team = team

    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header("Content-Security-Policy", PAGE_POLICY)
        self.set_header("Referrer-Policy", "same-origin")

    def prepare(self) -> None:
        access = self.team.listener.access(self.request)
        self.team.listener.set_cookie(self, "/")
        if access.read_only and self.needs_full_token:
            raise Refused(403, READ_ONLY)
        if access.in_query and self.request.method == "GET" and wants_page(self.request):
            self.redirect(self.request.uri or "/", status=303)  # An address that is copied then has no token.

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        return value.decode(errors="replace")

    def given(self, name: str, default: str = "") -> str:
        return self.get_query_argument(name, "") or default

    def number(self, name: str, default: int) -> int:
        text = self.given(name, str(default))
        if not re.fullmatch("[1-9][0-9]{0,11}", text):
            raise TimeloomError(f"{text!r} will not do for `{name}`. Give a whole number from 1 up.")
        return int(text)

    async def chosen(self) -> Which:
        """The runs that the search `q` asks for."""

        def is_in_use(name: str, value: str) -> bool:
            return self.team.catalogue.runs(Which({name: value}), 0).count > 0

        return await self.team.read(lambda: chosen_by(self.given("q"), is_in_use))

    def show(self, template: str, **context: Any) -> None:
        context |= {each.__name__: each for each in (link, label_search, moment, display_name, ranks_held)}
        context |= {"q": self.given("q"), "read_only": self.team.listener.access(self.request).read_only}
        self.finish(render(template, **context, here=self.request.path, address_here=self.request.uri))

    def write_refusal(self, refused: Refused) -> None:
        refused = Refused(refused.status, self.team.folder.without_path(refused), refused.retry_after)
        if self.wants_json or refused.status == 403:
            return super().write_refusal(refused)
        self.set_status(refused.status)
        self.show("team/problem.html", title=self.problem_title, problem=str(refused))
