"""The team server's routes."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from tornado.httputil import HTTPServerRequest
from tornado.ioloop import PeriodicCallback

from timeloom.services.team import agents
from timeloom.services.team.cost_pages import Compare, Fleet, HistoryPage
from timeloom.services.team.handler import PageHandler
from timeloom.services.team.limits import Limits
from timeloom.services.team.run_pages import Download, RunList, RunPage, RunRecords
from timeloom.services.team.state import Team
from timeloom.services.team.uploads import Upload
from timeloom.services.team.viewers import MOST_REPEATS, Shown, repeats
from timeloom.web.listening import Listener
from timeloom.web.routing import GuardedApplication, not_found

_NUMBER = "[0-9]{1,18}"
_RUNS = f"{_NUMBER}(?:,{_NUMBER}){{0,{MOST_REPEATS - 1}}}"
_VIEW = f"/view/({_RUNS})(?:/base/({_RUNS}))?/"
_SEARCH_PERIOD = 30_000  # Milliseconds.


def _shown(new: str, base: str | None) -> Shown:
    return Shown(*(repeats(side.split(",")) for side in (new, base) if side))


class _OpenViewer(PageHandler):
    """Once the viewer is open, it answers at this address itself."""

    def decode_argument(self, value: bytes | None, name: str | None = None) -> str:
        return super().decode_argument(value or b"", name)

    async def get(self, new: str, base: str) -> None:
        await self.team.viewers.open(shown := _shown(new, base))
        self.redirect(shown.address)


def rules(team: Team) -> list[Any]:
    own = [
        ("/", RunList),
        (f"/runs/({_NUMBER})", RunPage),
        (f"/runs/({_NUMBER})/download", Download),
        ("/compare", Compare),
        ("/history", HistoryPage),
        ("/fleet", Fleet),
        (_VIEW, _OpenViewer),
        ("/api/runs", RunRecords),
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

    def find_admitted(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        inside = re.fullmatch(f"{_VIEW}(.*)", request.path)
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

        def search() -> None:
            team.search()  # Tornado would wait for a future that it was given.

        searches = PeriodicCallback(search, _SEARCH_PERIOD)
        searches.start()
        stack.callback(searches.stop)
        yield team
