"""Reading a suite of any kind, which is known by its content."""

import re
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import read_text
from timeloom.workflows.suite.candle_list import read_candle_list
from timeloom.workflows.suite.toml_suite import OptionCheck, read_toml_suite
from timeloom.workflows.suite.workloads import Suite

_TOML_TABLE = re.compile(r"^[ \t]*(?:\[\[?\s*[\w.]+\s*\]\]?\s*(?:#.*)?$|workload\s*=\s*\[)", re.MULTILINE)
_CANDLE = re.compile(r"^(?!#).*@@@", re.MULTILINE)


def read_suite(path: Path, check_record: OptionCheck = lambda _: None) -> Suite:
    if not path.is_file():
        raise TimeloomError(f"there is no file {path}. Name a suite: a TOML file or a candle list.")
    text = read_text(path, 16, "suite")
    xml = text.lstrip().startswith("<")
    if xml or (_CANDLE.search(text) and not _TOML_TABLE.search(text)):
        return read_candle_list(path, text, xml)
    return read_toml_suite(path, check_record)
