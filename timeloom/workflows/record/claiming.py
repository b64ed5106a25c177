"""Claiming a trace's name, without losing an interrupted recording of that name."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.outputs import refuse_existing, unique_path
from timeloom.formats.spool.folder import Spool
from timeloom.formats.spool.places import make_spool, spool_of
from timeloom.workflows.record.options import RecordOptions


def stem_for(program: str, otherwise: str) -> str:
    return re.sub(r"[^\w+.-]+", "_", os.path.basename(program))[:48].strip(".-") or otherwise


def _is_free(output: Path) -> bool:
    return not (os.path.lexists(output) or os.path.lexists(spool_of(output).folder))


def numbered(output: Path, first: int) -> Path:
    """The first name such as `run-1.h5` that is free."""
    names = (output.with_stem(f"{output.stem}-{number}") for number in itertools.count(first))
    return next(filter(_is_free, names))


def _make_way(spool: Spool, say: Callable[[str], None]) -> None:
    with spool.held():
        if spool.is_bare() or spool.was_recovered():
            spool.remove()
            return
        name = numbered(spool.output.with_name(f"{spool.output.stem[:48]}-interrupted.h5"), 1)
        spool.folder.rename(spool.folder.with_name(Spool.beside(name).folder.name))
    say(f"an interrupted recording had this name. For its trace, run `{spool_of(name).recover_command()}`.")


def _is_in_the_way(folder: Path, command: Sequence[str]) -> bool:
    """Whether it lies in the program's own folder, or in one that its command names."""
    theirs = [os.curdir, *filter(os.path.isdir, command)] if command else []
    return any(Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(each)) for each in theirs)


def claim_spool(options: RecordOptions, program: str, say: Callable[[str], None]) -> Spool:
    dated = None if options.output else unique_path(stem_for(program, "trace"), ".h5")
    output = options.output or dated
    assert output
    while True:
        refuse_existing(output, options.force)
        earlier = spool_of(output)
        if options.force and not dated and (earlier.header.is_file() or earlier.is_bare()):
            _make_way(earlier, say)
        try:
            in_the_way = _is_in_the_way(output.parent, options.command)
            return make_spool(output, options.hides_spool and in_the_way)
        except FileExistsError:
            if dated:
                output = numbered(dated, 2)
                continue
            remedy = f"Move {earlier.folder} away, or choose another name."
            if earlier.header.is_file():
                remedy = f"Run `{earlier.recover_command()}` if it was interrupted, or pass --force."
            elif earlier.is_bare():
                remedy = "Pass --force, or choose another name."
            raise TimeloomError(f"another recording has the name {output}. {remedy}") from None
