"""What became of each workload."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from timeloom.analysis.diff.changes import Diff
from timeloom.workflows.suite.workloads import Workload


@dataclass
class Outcome:
    workload: Workload
    status: Literal["not run", "interrupted", "failed", "done", "regressed"] = "not run"
    problem: str = ""
    log: Path | None = None
    notes: list[str] = field(default_factory=list)
    runs: int = 0
    metric: str = ""
    unit: str = ""
    basis: str = ""
    total: float | None = None
    report: Path | None = None
    findings: list[str] = field(default_factory=list)
    diff: Diff | None = None
    releases: list[tuple[str, float]] = field(default_factory=list)  # The total by version, oldest first.
    release_notes: list[str] = field(default_factory=list)
