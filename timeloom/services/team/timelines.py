"""The joint timelines of jobs. Each is merged when it is first needed, and can be made again."""

import hashlib
import shutil
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.combine.merging import Merger
from timeloom.services.catalogue.runs import File


class Timelines:
    def __init__(self, path: Path) -> None:
        self._path, self._merging = path, threading.Lock()
        shutil.rmtree(path, ignore_errors=True)  # Another version may have merged them, or been killed at it.
        path.mkdir(exist_ok=True)

    def of(self, files: Sequence[File]) -> Path:
        run, digest = files[0].run, hashlib.sha256("".join(file.hash for file in files).encode()).hexdigest()
        if (target := self._path / f"{run}-{digest[:16]}.h5").exists():
            return target
        with self._merging, scratch_folder(self._path) as scratch:
            if not target.exists():
                merger = Merger(Path(f"run {run}"))
                for file in files:
                    merger.add(Path(file.path.name), file.path)
                merger.write(scratch / target.name)
                self.drop([run])  # Those from before its latest ranks.
                (scratch / target.name).rename(target)
        return target

    def runs(self) -> set[int]:
        return {int(path.name.partition("-")[0]) for path in self._path.glob("[0-9]*-*.h5")}

    def drop(self, runs: Collection[int]) -> None:
        for run in runs:
            for path in self._path.glob(f"{run}-*.h5"):
                path.unlink(missing_ok=True)
