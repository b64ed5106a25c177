"""A catalogue as the place where a suite files its runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from timeloom.services.catalogue.store import Catalogue, Which


class SuiteHistory(Catalogue):
    def file_runs(self, traces: Sequence[Path], labels: Mapping[str, str], folder: Path) -> None:
        current = {self.add(path, labels) for path in traces}
        same = self.runs(Which({key: labels[key] for key in ("workload", "version")}), limit=None).runs
        self.remove(*(run.id for run in same if run.id not in current and run.path.is_relative_to(folder)))

    def releases(self, workload: str, metric: str) -> tuple[dict[str, Sequence[float | None]], list[str]]:
        history = self.history(which=Which({"workload": workload}), metric=metric)
        return {point.version: point.values for point in history.points}, history.warnings
