"""Event names, spelt as perf spells them."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.perf.abi import DUMMY, HARDWARE_NAMES, SOFTWARE_NAMES, Attributes, EventType
from timeloom.recorder.sampling import pfm
from timeloom.recorder.sampling.pmus import DEVICES, Pmu, all_pmus

_MODIFIERS = "ukhpPGHIDeSW"
_LOAD, _STORE, _PREFETCH = range(3)
# By number: the spellings, and the operations that the cache has.
_CACHES = (
    ("L1-dcache|l1-d|l1d|L1-data", (_LOAD, _STORE, _PREFETCH)),
    ("L1-icache|l1-i|l1i|L1-instruction", (_LOAD, _PREFETCH)),
    ("LLC|L2", (_LOAD, _STORE, _PREFETCH)),
    ("dTLB|d-tlb|Data-TLB", (_LOAD, _STORE, _PREFETCH)),
    ("iTLB|i-tlb|Instruction-TLB", (_LOAD,)),
    ("branch|bpu|btb|bpc", (_LOAD,)),
    ("node", (_LOAD, _STORE, _PREFETCH)),
)
_OPERATIONS = (
    "load|loads|read",
    "store|stores|write",
    "prefetch|prefetches|speculative-read|speculative-load",
)
_RESULTS = ("refs|Reference|ops|access", "misses|miss")


@dataclass(frozen=True, slots=True)
class Variant:
    """An event as one type of core counts it."""

    attributes: Attributes
    cpus: frozenset[int] | None = None  # None is all of them.


@dataclass(frozen=True, slots=True)
class Event:
    name: str  # As typed.
    variants: tuple[Variant, ...]  # One, except on a CPU with several types of core.
    modifiers: str = ""

    def on(self, cpu: int) -> Attributes | None:
        return next((v.attributes for v in self.variants if v.cpus is None or cpu in v.cpus), None)

    @property
    def is_software(self) -> bool:
        return bool(self.variants[0].attributes.type == EventType.SOFTWARE)

    @property
    def is_clock(self) -> bool:
        return self.variants[0].attributes.is_clock


def hardware_names() -> list[str]:
    return [names[0] for names in HARDWARE_NAMES]


def software_names() -> list[str]:
    return [names[0] for config, names in enumerate(SOFTWARE_NAMES) if config not in (DUMMY, DUMMY + 1)]


def cache_names() -> list[str]:
    names = []
    for spellings, operations in _CACHES:
        cache = spellings.split("|")[0]
        for operation in operations:
            one, many, *_ = _OPERATIONS[operation].split("|")
            names += [f"{cache}-{many}", f"{cache}-{one}-misses"]
    return names


def pmu_names(devices: Path = DEVICES) -> list[str]:
    return [f"{pmu.name}/{event}/" for pmu in all_pmus(devices).values() for event in pmu.events]


def split_events(lists: Sequence[str]) -> list[str]:
    """Splits at the commas outside `pmu/.../`. All are one group, so braces only share modifiers."""
    names: list[str] = []
    for text in lists:
        if group := re.fullmatch(r"\s*\{(.*)\}(?::(\w+))?\s*", text):
            shared = (group[2] or "").replace("S", "")
            for name in split_events([group[1]]):
                names.append(name + (shared if not shared or "/" in name or ":" in name else f":{shared}"))
        else:
            found = [name.strip() for name in re.findall(r"(?:/[^/]*/|[^,])+", text)]
            if not found or not all(found):
                raise TimeloomError(
                    "an event's name is empty. `timeloom doctor` lists this machine's events."
                )
            names += found
    return list(dict.fromkeys(names))


def _cache_config(name: str) -> int | None:
    for cache, (spellings, operations) in enumerate(_CACHES):
        match = re.fullmatch(
            f"(?:{spellings})(?:-({'|'.join(_OPERATIONS)}))?(?:-({'|'.join(_RESULTS)}))?", name
        )
        if match:
            operation = next(
                i for i, words in enumerate(_OPERATIONS) if (match[1] or "load") in words.split("|")
            )
            missed = match[2] in _RESULTS[1].split("|")
            return cache | operation << 8 | missed << 16 if operation in operations else None
    return None


def _generic(name: str) -> Attributes | None:
    for kind, table in ((EventType.HARDWARE, HARDWARE_NAMES), (EventType.SOFTWARE, SOFTWARE_NAMES)):
        for number, names in enumerate(table):
            if name in names:
                return Attributes(type=kind, config=number)
    if (config := _cache_config(name)) is not None:
        return Attributes(type=EventType.CACHE, config=config)
    if re.fullmatch(r"r(0x)?[0-9a-fA-F]{1,16}", name):
        return Attributes(type=EventType.RAW, config=int(name[1:], 16))
    return None


def _for_core(attributes: Attributes, core: Pmu) -> Variant:
    if attributes.type == EventType.RAW:
        return Variant(attributes.changed(type=core.type), core.cpus)
    return Variant(attributes.changed(config=attributes.config | core.type << 32), core.cpus)


def _variants(name: str, pmus: dict[str, Pmu]) -> list[Variant]:
    cores = [pmu for pmu in pmus.values() if pmu.cpus]
    if match := re.fullmatch(r"([^/]+)/([^/]*)/", name):
        if (pmu := pmus.get(match[1])) is None:
            return []
        generic = _generic(match[2]) if match[2] not in pmu.events else None
        if generic and generic.type != EventType.SOFTWARE:
            return [_for_core(generic, pmu) if len(cores) > 1 else Variant(generic)]
        return [Variant(Attributes(type=pmu.type, **pmu.encode(match[2])), pmu.cpus)]
    if generic := _generic(name):
        # Left to itself, the kernel would count on one type of core only.
        if len(cores) > 1 and generic.type != EventType.SOFTWARE:
            return [_for_core(generic, core) for core in cores]
        return [Variant(generic)]
    if owners := [pmu for pmu in pmus.values() if name in pmu.events]:
        return [Variant(Attributes(type=pmu.type, **pmu.encode(name)), pmu.cpus) for pmu in owners]
    if vendors := pfm.encode(name):
        return [Variant(vendors, next((core.cpus for core in cores if core.type == vendors.type), None))]
    return []


def _modified(attributes: Attributes, modifiers: str) -> Attributes:
    levels = any(letter in modifiers for letter in "ukh")
    if "G" in modifiers or "H" in modifiers:
        no_guest, no_host = "G" not in modifiers, "H" not in modifiers
    else:
        no_guest, no_host = not modifiers or "u" in modifiers or "p" in modifiers, False
    return attributes.changed(
        exclude_user=levels and "u" not in modifiers,
        exclude_kernel=levels and "k" not in modifiers,
        exclude_hv=levels and "h" not in modifiers,
        exclude_guest=no_guest,
        exclude_host=no_host,
        exclude_idle="I" in modifiers,
        pinned="D" in modifiers,
        exclusive="e" in modifiers,
        precise_ip=3 if "P" in modifiers else modifiers.count("p"),
    )


def parse_event(text: str, devices: Path = DEVICES) -> Event:
    pmus = all_pmus(devices)
    match = re.fullmatch(r"(.*/.*/):?(\w*)", text) or re.fullmatch(f"(.*):([{_MODIFIERS}]+)", text)
    name, modifiers = match.groups() if match else (text, "")
    stem, colon, rest = name.partition(":")
    if colon and _generic(stem):
        name, modifiers = stem, f"{rest}:{modifiers}" if modifiers else rest
    if modifiers.strip(_MODIFIERS) or modifiers.count("p") > 3:
        raise TimeloomError(
            f"the event {text!r} has bad modifiers. Use u (user), k (kernel), p to ppp (less skid), "
            "or any of h, P, G, H, I, D and e."
        )
    if variants := _variants(name, pmus):
        return Event(
            text, tuple(Variant(_modified(v.attributes, modifiers), v.cpus) for v in variants), modifiers
        )
    known = {k.lower(): k for k in hardware_names() + software_names() + cache_names() + pmu_names(devices)}
    near = [known[close] for close in difflib.get_close_matches(name.lower(), known)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise TimeloomError(f"unknown event {text!r}.{hint} `timeloom doctor` lists this machine's events.")
