"""Building the traces of a session's interrupted ranks."""

from collections.abc import Callable
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import counted
from timeloom.formats.spool.folder import SUFFIX
from timeloom.formats.spool.places import brought_out, spools_in


def recover_session(folder: Path, force: bool, say: Callable[[str], None]) -> None:
    """Each spool that has no trace gets one. A spool that fails is named, and does not stop the others."""
    from timeloom.formats.spool.reader import build_trace

    spools = [spool for spool in spools_in(folder) if spool.output.suffix == ".h5"]
    due = [spool for spool in spools if force or not spool.output.exists()]
    failed = 0
    for spool in due:
        try:
            if not spool.header.exists():
                raise TimeloomError("its recorder died before the program started. Delete it.")
            with spool.held():
                build_trace(spool, spool.output, force)
                spool.mark_recovered()
                if (left := brought_out(spool)).hidden_for:
                    say(f"{left.folder} can now be deleted")
        except (TimeloomError, OSError) as error:
            failed += 1
            say(f"{spool.folder.name}: {error}")
    done = f"recovered {counted(len(due) - failed, 'trace')} in {folder}"
    if failed:
        raise TimeloomError(f"{done}, but not the {failed} above. The folder can be read as it is.")
    say(f"{done}; its {SUFFIX} folders can now be deleted" if spools else f"{folder} has nothing to recover")
