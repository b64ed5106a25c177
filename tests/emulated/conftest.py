import shutil
from contextlib import closing

import pytest
from emulator import COMPILER, KERNELS, Machine
from support import timeloom_json


class Guest(Machine):
    def __init__(self, kernel, shared, build, cpus):
        super().__init__(kernel, shared, cpus)
        self._build = build

    def program(self, source, *flags):
        """Its path in the machine."""
        built = self._build(source, "-O2", *flags, compiler=COMPILER)
        (self.shared / built.parent.name).mkdir(exist_ok=True)
        shutil.copy(built, self.shared / built.parent.name)
        return f"/shared/{built.parent.name}/{built.name}"

    def record(self, arguments, prefix="", **options):
        return Recorded(self.run(f"{prefix} timeloom record -o run.h5 {arguments}", **options))


class Recorded:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "run.h5"
        self.summary = (folder / "stderr").read_text()
        self.info = timeloom_json("info", self.path)
        self.counts = {count["name"]: count for count in self.info["counts"]}

    def profile(self, *options):
        return timeloom_json("profile", self.path, "--top", "0", *options)

    def stacks(self, leaf):
        rows = self.profile("--by", "path", "--unfold", "--metric", "cycles")["rows"]
        return [row["path"] for row in rows if row["exclusive_samples"] and row["path"][-1] == leaf]


@pytest.fixture(
    scope="session", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in KERNELS]
)
def kernel(request):
    return request.param


@pytest.fixture(scope="module")
def guest(kernel, build, tmp_path_factory, request):
    """A module may ask for more than one CPU. A counter then also sees the other CPUs' instructions."""
    cpus = getattr(request.module, "CPUS", 1)
    with closing(Guest(kernel, tmp_path_factory.mktemp("shared"), build, cpus)) as machine:
        yield machine


@pytest.fixture(params=["root", "nobody"])
def user(request):
    return request.param
