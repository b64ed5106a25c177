"""The team server's routes."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tornado.httputil import HTTPServerRequest
from tornado.ioloop import PeriodicCallback

from timeloom.services.team import agents, run_changes
from timeloom.services.team.cost_pages import Compare, Fleet, HistoryPage
from timeloom.services.team.handler import READ_ONLY, RUN_NUMBER, PageHandler
from timeloom.services.team.limits import Limits
from timeloom.services.team.run_pages import Download, RunList, RunPage, RunRecords
from timeloom.services.team.state import Team
from timeloom.services.team.uploads import Upload
from timeloom.services.team.viewers import MOST_REPEATS, Shown, repeats
from timeloom.viewer.app.routes import sign_in_page
from timeloom.web.errors import Refused
from timeloom.web.listening import READING, Listener
from timeloom.web.routing import GuardedApplication, not_found

_RUNS = f"{RUN_NUMBER}(?:,{RUN_NUMBER}){{0,{MOST_REPEATS - 1}}}"
_VIEW = f"/view/({_RUNS})(?:/base/({_RUNS}))?/"
_SEARCH_PERIOD = 30_000  # Milliseconds.


def _shown(new: str, base: str | None) -> Shown:
    return Shown(*(repeats(side.split(",")) for side in (new, base) if side))


class _ViewerPage(PageHandler):
    """The viewer itself answers for all that is under this address."""

    def decode_argument(self, value: bytes | None, name: str | None = None) -> str:
        return super().decode_argument(value or b"", name)

    async def get(self, new: str, base: str) -> None:
        shown, runs = await self.team.runs_of(_shown(new, base))
        if shown.address != self.request.path:
            return self.redirect(shown.address)
        (await self.team.viewers.open(shown, runs)).routes.write_page(self)


class _Share(PageHandler):
    def get(self) -> None:
        to = self.given("to")
        place = urlsplit(to if re.fullmatch(r"/(?![/\\])[!-~]*", to) else "/")  # Only a page of this server.
        query = "&".join(filter(None, [place.query, f"token={self.team.listener.read_only_token}"]))
        headers, request = self.request.headers, self.request
        scheme, host = (
            headers.get("X-Forwarded-Proto", request.protocol),
            headers.get("X-Forwarded-Host", request.host),
        )
        address = place._replace(scheme=scheme, netloc=host, query=query).geturl()
        self.show("team/share.html", title="Share", to=place.geturl(), address=address)


def rules(team: Team) -> list[Any]:
    own = [
        ("/", RunList),
        (f"/runs/({RUN_NUMBER})", RunPage),
        (f"/runs/({RUN_NUMBER})/download", Download),
        (f"/runs/({RUN_NUMBER})/labels", run_changes.Relabel),
        (f"/runs/({RUN_NUMBER})/remove", run_changes.Remove),
        (f"/runs/({RUN_NUMBER})/restore", run_changes.Restore),
        ("/removed", run_changes.RemovedList),
        ("/share", _Share),
        ("/compare", Compare),
        ("/history", HistoryPage),
        ("/fleet", Fleet),
        (_VIEW, _ViewerPage),
        ("/api/runs", RunRecords),
        (f"/api/runs/({RUN_NUMBER})", run_changes.RunRecord),
        (f"/api/runs/({RUN_NUMBER})/restore", run_changes.RestoreRecord),
        ("/api/runs/([^/]*)", Upload),
    ]
    return [
        *((pattern, handler, {"team": team}) for pattern, handler in own),
        *agents.routes(team),
        not_found("The list of runs is at /."),
    ]


class Application(GuardedApplication):
    verb = "serve"
    most_drained = 64 * 2**20

    def __init__(self, team: Team) -> None:
        super().__init__(rules(team))
        self._team, self.listener = team, team.listener

    def refusal(self, request: HTTPServerRequest, admitted: bool) -> Refused | None:
        if admitted or not self.listener.access(request).token:
            return super().refusal(request, admitted)
        return None if request.method in READING else Refused(403, READ_ONLY)

    def sign_in_page(self, request: HTTPServerRequest) -> str:
        access = self.listener.access(request)
        advice = "Yours is read-only. The full one follows token= in the address that timeloom serve printed."
        if not access.token:
            advice = "Ask a colleague who uses it for a link from its Share page, or for the token."
        return sign_in_page(request, access, advice)

    def find_admitted(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        inside = re.fullmatch(f"{_VIEW}(?!base/)(.+)", request.path)
        if inside and (viewer := self._team.viewers.get(_shown(inside[1], inside[2]))):
            request.path = f"/{inside[3]}"
            return viewer.routes.find_admitted(request, **kwargs)
        return super().find_admitted(request, **kwargs)


@asynccontextmanager
async def serving(folder: Path, listener: Listener, limits: Limits) -> AsyncIterator[Team]:
    """Serve on the running event loop until the block ends."""
    async with AsyncExitStack() as stack:
        stack.callback(listener.close)
        team = Team(folder, listener, limits)
        stack.push_async_callback(team.close)
        server = listener.serve(Application(team), chunk_size=1 << 20)
        stack.push_async_callback(server.close_all_connections)
        stack.callback(server.stop)

        async def search() -> None:
            team.search()
            await team.viewers.close_stale()

        searches = PeriodicCallback(search, _SEARCH_PERIOD)
        searches.start()
        stack.callback(searches.stop)
        yield team
