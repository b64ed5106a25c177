"""How a suite is to be run."""

from dataclasses import dataclass, field
from pathlib import Path

from timeloom.workflows.suite.workloads import Suite


@dataclass(frozen=True)
class SuiteOptions:
    output: Path
    base: Path | None = None
    base_suite: Suite | None = None  # To be run into `base`.
    labels: dict[str, str] = field(default_factory=dict)
    catalogue: Path | None = None
    fail_above: float | None = None  # A share of the baseline's total.
    rules_file: Path | None = None
    skip_missing: bool = False
    force: bool = False
