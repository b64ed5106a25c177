"""What is asked of a stored file, both when it is made and by every later release."""

import hashlib
import io
import json
import lzma
import tarfile
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path

import timeloom
from timeloom.commands import cli
from timeloom.formats.model import FORMAT_VERSION
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.spool.folder import SPOOL_VERSION
from timeloom.services.catalogue.schema import MIGRATIONS

STORED = Path(__file__).with_name("stored")
_MOST_ROWS = 40
VERSIONS = {"trace": FORMAT_VERSION, "spool": SPOOL_VERSION, "catalogue": len(MIGRATIONS)}


def printed(*words):
    """A command's output. It runs in this process."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
        status = cli.timeloom.main(list(map(str, words)), "timeloom", standalone_mode=False)
    assert not status, words
    return output.getvalue()


def printed_json(*words):
    return json.loads(printed(*words, "--format", "json"))


def unpacked(archive, folder):
    """The spool, or the session of spools, that an archive holds."""
    with lzma.open(archive) as stream, tarfile.open(fileobj=stream) as members:
        for member in members:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(members.extractfile(member).read())
    return folder / archive.name.removesuffix(".tar.xz")


def recovered(spool):
    printed("recover", spool)
    return spool.with_suffix("")


def _annotations(trace):
    """The marks' names, and the number and the sum of each counter's readings."""
    marks, counters = [], {}
    with tempfile.TemporaryDirectory() as folder:
        trace.export(Path(folder, "main.json"), threads=trace.info()["threads"][0]["pid"])
        events = json.loads(Path(folder, "main.json").read_text())["traceEvents"]
    for event in events:
        if event["ph"] in "iI":
            marks.append(event["name"])
        elif event["ph"] == "C":
            count, total = counters.get(event["name"], (0, 0))
            counters[event["name"]] = [count + 1, total + sum(event["args"].values())]
    return {"marks": marks, "counters": counters}


def deeds(trace, claimed):
    """What the trace says that the program did, on the topics that the program itself reported."""
    seen = {"calls": {row.name: row.calls for row in trace.profile().rows}}
    if "messages" in claimed:
        seen["messages"] = [[p.sender, p.receiver, p.messages, p.bytes] for p in trace.messages().pairs]
    if "waits" in claimed:
        seen["waits"] = {loss.kind: loss.waits for loss in trace.waits().kinds}
    if "marks" in claimed:
        seen |= _annotations(trace)
    seen["heap"] = {
        metric: {row.name: row.inclusive for row in trace.profile(metric).rows}
        for metric in claimed.get("heap", ())
    }
    return seen


def _as_stored(trace, metric=None, by="function", **window):
    """The rules by which time then goes to functions may get better. What was stored stays as it is."""
    return profile(trace._trace, Selection(metric, as_logged=True, unfold=True, **window), by)


def _costs(found):
    rows = {}
    for row in found.rows:
        places = (row.module, row.line, row.tid)
        key = " ".join([" > ".join(row.path or [row.name]), *(str(each) for each in places if each)])
        costs = row.calls, row.exclusive, row.inclusive, row.exclusive_samples, row.inclusive_samples
        rows[key] = " ".join(map(json.dumps, costs))
    if len(rows) > _MOST_ROWS:
        digest = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()
        rows = f"{len(rows)}, with SHA-256 {digest}"
    return {"total": found.total, "samples": found.total_samples, "rows": rows}


def trace_figures(trace):
    """Sentences are left out, as their wording is free to change."""
    info, figures = trace.info(), {}
    del info["warnings"]
    if trace.path.is_dir():  # A session is merged as it is opened, into today's format.
        info["format_version"] = 1
    middle = {"start": info["duration"] // 3, "end": info["duration"] * 9 // 10}
    for metric in (each["name"] for each in info["metrics"]):
        figures[metric] = _costs(_as_stored(trace, metric))
        figures[f"{metric} by thread"] = _costs(_as_stored(trace, metric, by="thread"))
        if "imported from" not in info["settings"]:
            figures[f"{metric} by path"] = _costs(_as_stored(trace, metric, by="path"))
        if info["timeline"] and not metric.startswith("heap"):
            figures[f"{metric} in a window"] = _costs(_as_stored(trace, metric, **middle))
    if info["samples"] and "imported from" not in info["settings"]:
        figures["lines"] = _costs(_as_stored(trace, by="line"))
    if info["timeline"]:
        busiest = max(_as_stored(trace, "time").rows, key=lambda row: row.exclusive)
        calls = trace.calls(busiest.name, slowest=1)
        slowest = asdict(calls.slowest[0]) | {"path": list(calls.slowest[0].path)}
        del slowest["wall_clock"]  # It is in the reader's time zone.
        figures["calls"] = {"name": calls.name, "p50": calls.p50, "slowest": slowest}
        figures["waits"] = {loss.kind: [loss.lost, loss.waits] for loss in trace.waits().kinds}
    return {"info": info} | figures


def spool_figures(trace):
    """Only those that are the same whichever system libraries this machine has to name addresses with."""
    info = trace.info()
    kept = "duration events samples counted_calls links timeline complete command host started threads"
    figures = {"info": {key: info[key] for key in kept.split()}, "time": _costs(_as_stored(trace, "time"))}
    for metric in (each["name"] for each in info["metrics"]):
        figures[f"{metric} by thread"] = _costs(_as_stored(trace, metric, by="thread"))
    return figures | {"waits": {loss.kind: [loss.lost, loss.waits] for loss in trace.waits().kinds}}


def catalogue_figures(path):
    runs = printed_json("catalogue", "list", path)["runs"]
    for run in runs:
        run["path"] = str(Path(run["path"]).relative_to(path.parent))
    figures = {"runs": runs}
    for figure in ("exclusive", "inclusive", "calls"):
        words = "catalogue", "history", path, "fib", "--metric", "time", "--figure", figure
        figures[f"{figure} of fib"] = printed_json(*words)["points"]
    return figures


def within(actual, expected):
    """`actual` without the keys that `expected` lacks, since a release may add keys. It may not add rows."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        kept = [key for key in expected if key in actual]
        return {key: actual[key] if key == "rows" else within(actual[key], expected[key]) for key in kept}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(within, actual, expected))
    return actual


def observed(path, claimed, figures):
    with timeloom.open(path) as trace:
        return {"program": within(deeds(trace, claimed), claimed), "figures": figures(trace)}
