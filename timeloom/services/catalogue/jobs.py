"""A job is one run, however many files its ranks arrive in. Each file is a part, with figures of its own."""

import json
import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

from timeloom.formats.base.ranks import gaps_among, which_ranks
from timeloom.services.catalogue.figures import read_figures, summed, unpacked, write_figures
from timeloom.services.catalogue.schema import Record, insert, records, update

# Of a file, in `runs` and in `parts` alike.
FILE_FACTS = (
    "hash", "path", "size", "added", "started", "duration", "command", "exit_status", "complete", "warnings",
    "attribution",
)  # fmt: skip
# Ranks of one launch run at the same time, give or take their hosts' clocks and a slow start.
SLACK = 120 * 10**9
_MOST_WARNINGS = 20


class Share(NamedTuple):
    """What one trace holds of a job."""

    job: str  # The launcher's name for it, if it gave one.
    size: int | None
    ranks: list[int]
    merged: bool

    @property
    def columns(self) -> Record:
        """Of `parts`."""
        return {"ranks": json.dumps(self.ranks), "rank": self.ranks[0], "merged": self.merged}


def job_for(
    database: sqlite3.Connection, share: Share, part: Record, labels: Mapping[str, str], fresh: bool
) -> int | None:
    """The run of the launch that a part is of. `labels` are the main ones that it was given.

    A launcher may give two launches one name, so a rank joins the nearest that lacks it. One that is `fresh`,
    and so in no run yet, does so even if the run has been given other labels meanwhile.
    """
    agrees = " AND ".join(f"{name} = :{name}" for name in ("workload", "version") if name in labels) or "1"
    own = "SELECT 1 FROM parts WHERE run = runs.id AND"
    found = database.execute(
        f"""SELECT id FROM runs
            WHERE (job = :job AND job != '' OR job = '' AND command = :command
                OR job > '' AND :job = '' AND command = :command)
            AND coalesce(ranks = :ranks, 1)
            AND started - :slack < :started + :duration
            AND :started < started + coalesce(duration, 0) + :slack
            AND (:merged OR NOT EXISTS ({own} rank = :rank AND NOT merged))
            AND ({agrees} OR :fresh AND NOT :merged AND NOT EXISTS ({own} merged))
            ORDER BY ({agrees}) DESC, abs(started - :started) LIMIT 1""",
        {**part, **labels, "job": share.job, "ranks": share.size, "fresh": fresh, "slack": SLACK}
        | {"duration": part["duration"] or 0},
    ).fetchone()
    return int(found[0]) if found else None


def _counted(parts: list[Record]) -> list[Record]:
    """Those that together hold the most ranks, each once. A merged file may have been cut, so it yields."""
    choices = []
    for first in [None, *(part for part in parts if part["merged"])]:
        chosen, held = [], set[int]()
        for part in [first, *parts] if first else parts:
            if held.isdisjoint(part["ranks"]):
                chosen.append(part)
                held.update(part["ranks"])
        choices.append((len(held), chosen))
    return sorted(max(choices, key=lambda choice: choice[0])[1], key=lambda part: part["rank"])


def _facts(parts: list[Record], size: int | None) -> Record:
    """Of the run that these make up."""
    held = {rank for part in parts for rank in part["ranks"]}
    gaps = gaps_among(held, size or max(held) + 1)
    warnings = list(dict.fromkeys(text for part in parts for text in json.loads(part["warnings"])))
    if gaps:
        lacking = which_ranks(gaps, size or max(held) + 1, at_least=size is None)
        warnings.insert(0, f"Missing, with no trace so far: {lacking}.")
    started = min(part["started"] for part in parts)
    ends = [part["started"] + part["duration"] for part in parts if part["duration"] is not None]
    statuses = [part["exit_status"] for part in parts if part["exit_status"] is not None]
    return {
        "command": parts[0]["command"],
        "size": sum(part["size"] for part in parts),
        "started": started,
        "duration": max(ends) - started if ends else None,
        "exit_status": max(statuses, key=bool, default=None),
        "complete": not gaps and all(part["complete"] for part in parts),
        "warnings": json.dumps(warnings[:_MOST_WARNINGS]),
        "attribution": min(part["attribution"] for part in parts),
        "held": len(held),
        "missing": sum(gap.stop - gap.start for gap in gaps),
    }


def add_part(database: sqlite3.Connection, run: int, share: Share, part: Record) -> None:
    """In place of any with the same content. The run's facts and figures follow."""
    database.execute(
        "UPDATE runs SET job = max(coalesce(job, ''), ?), ranks = coalesce(ranks, ?) WHERE id = ?",
        (share.job, share.size, run),
    )
    database.execute("UPDATE runs SET path = :path WHERE id = :run AND hash = :hash", part | {"run": run})
    (size,) = database.execute("SELECT ranks FROM runs WHERE id = ?", [run]).fetchone()
    same = "FROM parts WHERE run = ? AND hash = ?"
    earlier = records(database, f"SELECT added, former {same}", run, part["hash"])
    database.execute(f"DELETE {same}", (run, part["hash"]))
    insert(database, "parts", part | (earlier[0] if earlier else {}) | {"run": run, "counted": False})
    listed = ", ".join(FILE_FACTS)
    parts = records(
        database,
        f"SELECT {listed}, rank, ranks, merged, counted FROM parts WHERE run = ? ORDER BY merged, added",
        run,
    )
    for each in parts:
        each["ranks"] = json.loads(each["ranks"])
    before, chosen = {each["hash"] for each in parts if each["counted"]}, _counted(parts)
    now = {each["hash"] for each in chosen}
    # Usually one is added to the sum so far, so that a job's cost grows no faster than its ranks.
    grows = bool(before) and before <= now and not earlier
    terms = [read_figures(database, run)] if grows else []
    for each in chosen:
        if not grows or each["hash"] not in before:
            terms.append(
                unpacked(database.execute(f"SELECT figures {same}", (run, each["hash"])).fetchone()[0])
            )
    write_figures(database, run, summed(terms))
    database.executemany(
        "UPDATE parts SET counted = ? WHERE run = ? AND hash = ?",
        ((digest in now, run, digest) for digest in now ^ before),
    )
    update(database, run, _facts(chosen, size))
