"""A suite as a CMSSW candle list: lines of `command @@@ profiler @@@ label`, or their XML form."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder

from defusedxml import EntitiesForbidden
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from timeloom.formats.base.errors import TimeloomError
from timeloom.workflows.suite.workloads import MEASURES, Suite, Workload

# For each profiler: how to measure, and the metrics to show, by preference.
_PROFILERS: dict[str, tuple[str, tuple[str, ...]]] = {
    "IgProf_perf.PERF_TICKS": ("igprof-time", ("PERF_TICKS",)),
    "IgProf_mem.MEM_TOTAL": ("igprof-memory", ("MEM_TOTAL",)),
    "IgProf_mem.MEM_LIVE": ("igprof-memory", ("MEM_LIVE",)),
    "IgProf_mem.MEM_MAX": ("igprof-memory", ("MEM_MAX",)),
    "ValgrindFCE": ("callgrind", ()),
    "Memcheck_Valgrind": ("memcheck", ()),
    "Timereport_Parser": ("log", ()),
    "Timing_Parser": ("log", ("Timing service", "real time")),
    "SimpleMem_Parser": ("memory", ()),
    "Edm_Size": ("log", ()),
    "None": ("none", ()),
}
_FIELDS = ("command", "profiler", "meta", "db_meta", "reuse")
_CMSRUN = re.compile(r"\b(?:cmsRun|cmsDriver\.py)\b")


@dataclass(frozen=True)
class _Candle:
    line: int
    command: str
    profiler: str
    label: str
    reuse: bool  # Whether the next candle reads this one's run.
    database_label: str


def _from_lines(path: Path, text: str) -> Iterator[_Candle]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.startswith("#"):
            continue
        fields = [field.strip() for field in line.split("@@@")]
        if not 3 <= len(fields) <= 5:
            raise TimeloomError(
                f"{path}, line {number}: a candle has 3 to 5 fields, and this has {len(fields)}. "
                "Write `command @@@ profiler @@@ label`."
            )
        command, profiler, label, *rest = fields
        reuse = bool(rest) and "reuse" in rest[0]
        yield _Candle(number, command, profiler, label, reuse, rest[-1] if rest[reuse:] else "")


def _from_xml(path: Path, text: str) -> Iterator[_Candle]:
    lines: dict[Element, int] = {}

    def element(tag: str, attributes: dict[str, str]) -> Element:
        made = Element(tag.rpartition("}")[2])  # In whichever namespace.
        lines[made] = parser.parser.CurrentLineNumber
        return made

    # A DOCTYPE may name an outside DTD. It is passed over, as ElementTree fetches nothing.
    parser = DefusedXMLParser(target=TreeBuilder(element), forbid_external=False)
    try:
        # The text is decoded already, whatever its declaration says.
        parser.feed(re.sub(r"\A(\s*)<\?xml\s[^>]*>", r"\1", text))
        root = parser.close()
    except EntitiesForbidden:
        raise TimeloomError(f"{path} declares XML entities, which are never expanded. Remove them.") from None
    except ParseError as error:
        raise TimeloomError(
            f"{path}, line {error.position[0]}: this is not XML ({str(error).rpartition(': line')[0]}). "
            "Correct it; `&` and `<` in a command are written `&amp;` and `&lt;`."
        ) from None
    for candle in root.iter("candle"):
        fields = {}
        for field in candle.iterfind(".//*"):
            if field.tag not in _FIELDS:
                advice = f"Choose from: {', '.join(_FIELDS)}."
                raise TimeloomError(f"{path}, line {lines[field]}: a candle has no `{field.tag}`. {advice}")
            fields[field.tag] = (field.text or "").strip()
        for needed in _FIELDS[:3]:
            if needed not in fields:
                raise TimeloomError(f"{path}, line {lines[candle]}: `{needed}` is missing. Add it.")
        command, profiler, label, database_label, reuse = (fields.get(key, "") for key in _FIELDS)
        yield _Candle(lines[candle], command, profiler, label, bool(reuse), database_label)


def _workload(path: Path, candle: _Candle, name: str) -> Workload:
    where = f"{path}, line {candle.line}"
    profiler = re.sub(r"^(Edm_Size)\..*|(?<=\.)ANALYSE\.", r"\1", candle.profiler) or "None"
    if profiler not in _PROFILERS:
        raise TimeloomError(
            f"{where}: timeloom cannot read the output of the profiler {candle.profiler!r}. "
            f"Choose from: {', '.join(_PROFILERS)}."
        )
    measure, metrics = _PROFILERS[profiler]
    return Workload(
        name,
        where,
        measure,
        MEASURES[measure][0],
        Path.cwd(),
        ("edmEventSize", "-v", candle.command) if profiler == "Edm_Size" else candle.command,
        shell=shutil.which("bash") or "/bin/sh",  # These lists redirect with `>&`.
        metrics=metrics,
        labels={"database": candle.database_label} if candle.database_label else {},
        notes=("ValgrindFCE is run as plain callgrind.",) if profiler == "ValgrindFCE" else (),
    )


def _chain(first: Workload, others: list[Workload]) -> list[Workload]:
    """Workloads that share the run of the first, which then has the tool that any of them needs."""
    for other in others:
        if first.tool == "none":
            first = replace(first, tool=other.tool)
        elif other.tool not in ("none", first.tool):
            raise TimeloomError(
                f"{other.where}: `reuse` hands this candle a run under {first.tool}, and it needs one "
                f"under {other.tool}. Remove `reuse` from the candle before it."
            )
    if first.tool.startswith("igprof") and _CMSRUN.search(str(first.command)):
        first = replace(first, options=("-t", "cmsRun"))
    return [first, *(replace(w, reuses=first.name, tool=first.tool, command=first.command) for w in others)]


def read_candle_list(path: Path, text: str, xml: bool) -> Suite:
    candles = list((_from_xml if xml else _from_lines)(path, text))
    if not candles:
        raise TimeloomError(f"{path} lists no candle. Add one, with its command, profiler and label.")
    chains: list[list[Workload]] = []
    names: set[str] = set()
    reused = False
    for candle in candles:
        if not candle.command and not reused:
            raise TimeloomError(f"{path}, line {candle.line}: `command` is empty. Name a program.")
        # Labels repeat in real lists. A count, unlike a line number, is the same in the next release.
        name = label = candle.label or "candle"
        count = 1
        while name in names:
            count += 1
            name = f"{label} ({count})"
        names.add(name)
        if not reused:
            chains.append([])
        chains[-1].append(_workload(path, candle, name))
        reused = candle.reuse
    return Suite(path.stem, [workload for first, *others in chains for workload in _chain(first, others)])
