"""Relabelling, removing and restoring runs, from a page or through the API."""

import msgspec

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.catalogue.removal import KEPT_DAYS
from timeloom.services.team.handler import PageHandler
from timeloom.services.team.labels import parsed_labels, within_limits
from timeloom.services.team.run_pages import as_record


class _Patch(msgspec.Struct, forbid_unknown_fields=True):
    labels: dict[str, str | None]


class _Changing(PageHandler):
    problem_title = "That cannot be done"

    async def relabel(self, number: str, labels: dict[str, str | None]) -> None:
        await self.team.read(lambda: self.team.catalogue.relabel([int(number)], within_limits(labels)))

    async def remove(self, number: str) -> None:
        await self.team.read(lambda: self.team.catalogue.remove(int(number), erase=True))
        await self.team.viewers.close_stale()

    async def restore(self, number: str) -> None:
        await self.team.read(lambda: self.team.catalogue.restore(int(number)))

    async def send_run(self, number: str) -> None:
        self.finish(as_record(await self.team.read(lambda: self.team.catalogue.run(int(number)))))


class RunRecord(_Changing):
    async def get(self, number: str) -> None:
        await self.send_run(number)

    async def patch(self, number: str) -> None:
        try:
            patch = msgspec.json.decode(self.request.body, type=_Patch)
        except (msgspec.DecodeError, UnicodeError) as error:
            advice = 'Send JSON such as {"labels": {"version": "1.4"}}.'
            raise TimeloomError(f"that is no change of labels ({error}). {advice}") from None
        await self.relabel(number, patch.labels)
        await self.send_run(number)

    async def delete(self, number: str) -> None:
        await self.remove(number)
        self.finish({"id": int(number), "restore": f"/api/runs/{int(number)}/restore", "days": KEPT_DAYS})


class RestoreRecord(_Changing):
    async def post(self, number: str) -> None:
        await self.restore(number)
        await self.send_run(number)


class Relabel(_Changing):
    async def post(self, number: str) -> None:
        """A label is a `name` and a `value`, and an empty value takes it away."""
        names, values = self.get_body_arguments("name", strip=False), self.get_body_arguments("value")
        labels = {name: value or None for name, value in zip(names, values, strict=False)}
        await self.relabel(
            number, {**labels, **parsed_labels(filter(None, self.get_body_arguments("label")))}
        )
        self.redirect(f"/runs/{number}", status=303)


class Remove(_Changing):
    needs_full_token = True

    async def get(self, number: str) -> None:
        run = await self.team.read(lambda: self.team.catalogue.run(int(number)))
        self.show("team/remove.html", title=f"Remove run {run.id}?", run=run, days=KEPT_DAYS)

    async def post(self, number: str) -> None:
        await self.remove(number)
        self.redirect("/removed", status=303)


class Restore(_Changing):
    async def post(self, number: str) -> None:
        await self.restore(number)
        self.redirect(f"/runs/{number}", status=303)


class RemovedList(PageHandler):
    async def get(self) -> None:
        removed = await self.team.read(self.team.catalogue.restorable)
        self.show("team/removed.html", title="Removed runs", removed=removed, days=KEPT_DAYS)
