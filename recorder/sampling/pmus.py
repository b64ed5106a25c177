"""The machine's performance monitoring units, as sysfs describes them."""

from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError

DEVICES = Path("/sys/bus/event_source/devices")
_CONFIGS = ("config", "config1", "config2")


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, ValueError):
        return ""


def _names(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir()) if folder.is_dir() else []


def _numbers(ranges: str) -> list[int]:
    """`0-2,5` as [0, 1, 2, 5]."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    return [number for pair in bounds for number in range(int(pair[0]), int(pair[-1]) + 1)]


def listed_cpus(path: Path) -> list[int]:
    return _numbers(_read(path).removeprefix("(null)"))


def kernel_setting(name: str) -> int | None:
    text = _read(Path("/proc/sys/kernel", name))
    return int(text) if text else None


@dataclass(frozen=True, slots=True)
class Pmu:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def type(self) -> int:
        return int(_read(self.folder / "type"))

    @property
    def cpus(self) -> frozenset[int] | None:
        """The CPUs of one core type. None for a unit that is not tied to one."""
        return frozenset(listed_cpus(self.folder / "cpus")) or None

    @property
    def events(self) -> list[str]:
        return [name for name in _names(self.folder / "events") if "." not in name]

    def encode(self, terms: str) -> dict[str, int]:
        """The config fields for terms such as `event=0x3c,umask=1,inv`, or for one of the unit's events."""
        configs = dict.fromkeys(_CONFIGS, 0)
        for term in filter(None, (term.strip() for term in terms.split(","))):
            key, assigned, text = term.partition("=")
            if not assigned and key in self.events:
                for field, bits in self.encode(_read(self.folder / "events" / key)).items():
                    configs[field] |= bits
            elif key != "name":
                self._set(configs, key, text if assigned else "1")
        return configs

    def _set(self, configs: dict[str, int], key: str, text: str) -> None:
        terms = _names(self.folder / "format")
        if key not in terms and key not in _CONFIGS:
            known = ", ".join([*terms, *self.events][:20] or _CONFIGS)
            raise TimeloomError(f"{self.name} has no term or event {key!r}. Use one of: {known}.")
        field, _, ranges = (_read(self.folder / "format" / key) or f"{key}:0-63").partition(":")
        bits = _numbers(ranges)
        try:
            value = int(text, 16 if text.lower().startswith("0x") else 10)
        except ValueError:
            value = -1
        if not 0 <= value < 1 << len(bits):
            highest = (1 << len(bits)) - 1
            raise TimeloomError(
                f"{self.name} cannot take {key}={text}. Give a number from 0 to {highest:#x}."
            )
        if field not in configs:
            raise TimeloomError(f"the term {key} of {self.name} is not supported. Leave it out.")
        for position, bit in enumerate(bits):
            configs[field] = configs[field] & ~(1 << bit) | (value >> position & 1) << bit


def all_pmus(devices: Path = DEVICES) -> dict[str, Pmu]:
    return {name: Pmu(devices / name) for name in _names(devices)}
