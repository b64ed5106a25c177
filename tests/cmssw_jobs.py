"""Logs of made-up cmsRun jobs, printed by the rules of its services, and the truth behind them."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

MIB = 2**20
LABELS = {"tracks": "TrackProducer", "jets@cpu": "reco::Jets<a, b<c> >", "out": "PoolOutputModule"}


@dataclass
class Job:
    lines: list = field(default_factory=list)
    calls: dict = field(default_factory=lambda: defaultdict(dict))  # By label and event, in ns.
    events: dict = field(default_factory=dict)
    growth: dict = field(default_factory=lambda: {"RSS": Counter(), "VSIZE": Counter()})
    readings: list = field(default_factory=list)  # Event, RSS and VSIZE. Headings are a second apart.

    @property
    def text(self):
        return "".join(f"{line}\n" for line in self.lines)


def heading(who, event, second=0, fold=False):
    start, end = f"%MSG-w MemoryCheck:  {who}  ", f"05-Mar-2024 10:{second // 60:02}:{second % 60:02} CET "
    return start + "\n " * fold + end + "\n " * fold + f"Run: 7 Event: {event}"


def job(seed, events=20, streams=1, old=False, timing=True, memory=True):
    """`old` is the rule by which either size's new greatest value set both."""
    chance, made = random.Random(seed), Job()
    sizes, service, greatest = ({"VSIZE": 900.0, "RSS": 500.0} for _ in range(3))
    waiting, running = list(range(1, events + 1)), {}

    def check(label, event):
        for name in sizes:
            sizes[name] += chance.choice([0, 0, -2, -0.5, 0.25, 1, 3])
            made.growth[name][label] += round(max(0, sizes[name] - greatest[name]) * MIB)
            greatest[name] = max(greatest[name], sizes[name])
        if any(sizes[name] > service[name] for name in sizes):
            who = f"{LABELS[label]}:{label}"
            figures = " ".join(f"{name} {size:g} {size - service[name]:g}" for name, size in sizes.items())
            above = heading(who, event, len(made.readings), fold=chance.random() < 0.5)
            made.lines += [above, f"MemoryCheck: module {who} {figures}", "%MSG"]
            made.readings.append((event, sizes["RSS"] * MIB, sizes["VSIZE"] * MIB))
            service.update({name: size if old else max(size, service[name]) for name, size in sizes.items()})

    while waiting or running:
        while waiting and len(running) < streams:
            running[event := waiting.pop(0)] = list(LABELS)
            made.lines.append(
                f"Begin processing the {event}th record. Run 7, Event {event}, LumiSection 1 "
                f"on stream {len(running) - 1} at 05-Mar-2024 10:00:00.000 CET"
            )
        event = chance.choice(list(running))
        if running[event]:
            label = running[event].pop(0)
            made.calls[label][event] = ns = chance.randrange(1, 10**6) * chance.choice([1, 1000])
            if memory:
                check(label, event)
            made.lines += [f"TimeModule> {event} 7 {label} {LABELS[label]} {ns / 1e9:g}"] * timing
        else:
            del running[event]
            made.events[event] = ns = chance.randrange(1, 300_000) * 10**4
            made.lines += [f"TimeEvent> {event} 7 {ns / 1e9:g}"] * timing
    return made


SUMMARY = """MemoryReport> EndJob: virtual size 1900 Mbytes, RSS 1000.5 Mbytes, PSS 990 MBytes, Private 980
 AnonHugePages 0 Mbytes
MemoryReport> Peak virtual size 2000 Mbytes (RSS 1100)
 Key events increasing vsize:
[0] run: 0 lumi: 0 event: 0  vsize = 0 deltaVsize = 0 rss = 0 delta = 0
[9] run: 7 lumi: 1 event: 9  vsize = 2000 deltaVsize = 64 rss = 1100 delta = -3
MemoryReport> Peak rss size 1200 Mbytes (VSIZE 1950)
ModuleMemoryReport> Each line has module label and:
  (after early ignored events)
    count of times module executed; average increase in vsize

tracks: n = 19 avg = 0.5 max = 8 run: 7 lumi: 1 event: 9 early total: 128 max: 100
out: n = 4 avg = -0.25 max = 0 run: 0 lumi: 0 event: 0
once: n = 0 max = 0 run: 0 event: 0 early total: 2 max: 2

TimeReport> Time report complete in 50.5 seconds
 Time Summary:
 - Min event:   0.25
 - Max event:   3
 - Avg event:   2
 - Total loop:  40
 - Total init:  10
 - Total job:   50.5
 Event Throughput: 0.5 ev/s
 CPU Summary:
 - Total loop:     150
 - Total init:     8
 - Total extra:    0
 - Total job:      158.25
 Processing Summary:
 - Number of Events:  20
"""

COUNTS = """TrigReport ---------- Event  Summary ------------
TrigReport Events total = 10 passed = 4 failed = 6
TrigReport ---------- Module Summary ------------
TrigReport    Visited   Executed     Passed     Failed      Error Name
TrigReport         12         10          4          6          0 filter
TrigReport          4          4          4          0          0 out
"""
NEW = f"""{COUNTS}
TimeReport ------ Modules in End-Path: end ---[Real sec]----
TimeReport   0.200000     0.500000  out
TimeReport ---------- Module Summary ---[Real sec]----
TimeReport  per event     per exec    per visit  Name
TimeReport   0.000007     0.000007     0.000006  filter
TimeReport   0.200000     0.500000     0.500000  out
TimeReport  per event     per exec    per visit  Name

T---Report end!
"""
TIMES = {"filter": 70_000, "out": 2 * 10**9}
BEGIN = "Begin processing the 1st record. Run 1, Event 1, LumiSection 1\n"
CHATTER = "a module has much to say\n" * 20_000
