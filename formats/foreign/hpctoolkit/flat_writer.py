"""HPCToolkit's flat PROFILE XML: exclusive values by load module, file, procedure and line."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import quoteattr

from timeloom.formats.foreign.reading.notices import INCOMPLETE_NOTE
from timeloom.formats.foreign.reading.xml_stream import FORBIDDEN_CHARACTERS
from timeloom.formats.foreign.writing.stacks import no_place_for
from timeloom.formats.foreign.writing.totals_only import chosen_metrics
from timeloom.formats.model import NONE, Metric, Region
from timeloom.formats.profiles.costs import function_costs, is_logged
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PlaceSums


class _Document:
    def __init__(self, trace: Trace, metrics: list[Metric]) -> None:
        self.trace, self.metrics = trace, metrics
        # By region, then by line (0 for none), then by the number of the metric.
        self.values: dict[int, dict[int, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
        self.lacking: dict[str, bool] = defaultdict(bool)
        self.changed: set[str] = set()
        self.negative = 0

    def add(self, number: int, selection: Selection) -> None:
        trace, metric = self.trace, self.metrics[number]
        costs = function_costs(trace, selection)
        own = dict(zip(costs.keys.tolist(), costs.exclusive.tolist(), strict=True))
        self.negative += sum(value < 0 for value in own.values())
        own = {region: value for region, value in own.items() if value >= 0}
        self.lacking["call paths"] |= metric.has_stacks
        self.lacking["inclusive figures"] |= costs.inclusive is not None
        self.lacking["call counts"] |= costs.calls is not None
        self.lacking["sample counts"] |= costs.exclusive_samples is not None
        if not is_logged(metric) and metric.form != "maxima":
            places = totals(trace, PlaceSums, selection.tracks(trace), *selection.window)
            for region, location, value in zip(
                places.region.tolist(), places.location.tolist(), places.value.tolist(), strict=True
            ):
                if location == NONE or not 0 < value <= own.get(region, 0):
                    continue
                place = trace.locations[location]
                self.lacking["addresses"] |= place.address != 0
                if place.line and place.file != trace.regions[region].file:
                    self.lacking["lines outside their function's own file"] = True
                elif place.line:
                    self.values[region][place.line][number] += value
                    own[region] -= value
        for region, value in own.items():
            self.values[region][0][number] += value

    def _quoted(self, text: str) -> str:
        allowed = FORBIDDEN_CHARACTERS.sub("\ufffd", text)
        if allowed != text:
            self.changed.add(text)
        return quoteattr(allowed)

    def _procedure(self, region: Region, lines: dict[int, Counter[int]]) -> Iterator[str]:
        symbol = f" ln={self._quoted(region.symbol)}" if region.symbol else ""
        first = f' b="{region.line}"' if region.line else ""
        yield f"<P n={self._quoted(region.name)}{symbol}{first}>"
        for line, values in sorted(lines.items()):
            cells = "".join(
                f'<M n="{number}" v="{Decimal(value) / self.metrics[number].scale:f}"/>'
                for number, value in sorted(values.items())
                if value
            )
            if cells:
                yield f'<S b="{line}">{cells}</S>' if line else cells
        yield "</P>"

    def lines(self) -> Iterator[str]:
        trace = self.trace
        target = self._quoted(trace.run.command[0] if trace.run.command else trace.path.name)
        bases = " ".join(f"Metric {number} is {metric.basis}." for number, metric in enumerate(self.metrics))
        yield '<?xml version="1.0" encoding="UTF-8"?>\n<PROFILE version="3.0">'
        lacking = "" if trace.complete else f" ({INCOMPLETE_NOTE})"
        yield f"<PROFILEHDR>Written by timeloom. {bases}{lacking}</PROFILEHDR>"
        yield f"<PROFILEPARAMS>\n<TARGET name={target}/>\n<METRICS>"
        for number, metric in enumerate(self.metrics):
            name, unit = self._quoted(metric.name), self._quoted(metric.unit)
            names = f'shortName="{number}" nativeName={name} displayName={name}'
            yield f'<METRIC {names} period="1" units={unit}/>'
        yield f"</METRICS>\n</PROFILEPARAMS>\n<PROFILESCOPETREE>\n<PGM n={target}>"
        rows = [(trace.regions[index], lines) for index, lines in self.values.items()]
        rows.sort(key=lambda row: (row[0].module, row[0].file, row[0].line, row[0].name))
        if not rows:
            yield '<LM n=""/>'  # The DTD wants a child.
        for module, in_module in groupby(rows, lambda row: row[0].module):
            yield f"<LM n={self._quoted(module)}>"
            for file, in_file in groupby(in_module, lambda row: row[0].file):
                yield f"<F n={self._quoted(file)}>"
                for region, lines in in_file:
                    yield from self._procedure(region, lines)
                yield "</F>"
            yield "</LM>"
        yield "</PGM>\n</PROFILESCOPETREE>\n</PROFILE>"


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    metrics = chosen_metrics(trace, selection)
    document, threads = _Document(trace, metrics), set()
    for number, metric in enumerate(metrics):
        chosen = replace(selection, metric=metric.name) if number else selection
        document.add(number, chosen)
        threads.update(trace.track_rows.thread[chosen.tracks(trace)].tolist())
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in document.lines())

    lacking = {"the timeline": trace.has_timeline, f"threads ({len(threads):,} are summed)": len(threads) > 1}
    sentences = no_place_for(trace, selection, metrics, document.negative, lacking | document.lacking)
    if document.changed:
        sentences.append(f"Names whose control characters were replaced: {len(document.changed):,}.")
    return sentences
