import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from support import PROGRAMS, ROOT, TIMELOOM, lacking, require, run, timeloom

COMPILERS = {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}
NOBODY = 65534


def pytest_configure():
    """A background job starts with some signals ignored, and the programs under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    os.environ.pop("DEBUGINFOD_URLS", None)  # A distribution may set it to its own server.


@pytest.fixture(scope="session")
def build():
    """Compile a file of tests/programs, once for each set of flags, where any user can run it."""
    built = {}
    with tempfile.TemporaryDirectory(prefix="timeloom-programs-") as top:
        os.chmod(top, 0o755)

        def compile_once(source, *flags, compiler=None):
            source = PROGRAMS / source
            key = (source, compiler or COMPILERS[source.suffix], flags)
            if key not in built:
                folder = Path(tempfile.mkdtemp(dir=top))
                folder.chmod(0o755)
                run(require(key[1]), "-g", source, *flags, "-o", folder / source.stem, cwd=folder)
                built[key] = folder / source.stem
            return built[key]

        yield compile_once


@pytest.fixture(scope="session")
def corpus():
    """Real files written by other tools. They are not ours to commit, so they lie beside the checkout."""
    folder = ROOT.parent / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("there is no ../shared/corpus beside the checkout")
    return folder


@pytest.fixture
def mpi_for_anyone(monkeypatch):
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    monkeypatch.setenv("OMPI_MCA_rmaps_base_oversubscribe", "1")
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")  # Spares a search for network hardware.
    monkeypatch.setenv("OMPI_MCA_btl", "self,vader")
    monkeypatch.setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none")
    monkeypatch.setenv("UCX_LOG_LEVEL", "error")


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


class OrdinaryUser:
    """Runs timeloom without root, in a folder that is also that user's home."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix, self.uncovering = [], []
        if os.getuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            self.prefix = [require("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            # setpriv's own exec still has root's rights, so a shell has to try.
            if run(*self.prefix, "sh", "-c", '"$0" --version', TIMELOOM, status=None).returncode:
                self.uncovering = self._past_private_folders()

    @staticmethod
    def _past_private_folders():
        """Python or the checkout is in a folder closed to others. Show just those two, in a private mount."""
        if run("unshare", "--mount", "true", status=None).returncode:
            lacking("no other user can read this installation, and mount namespaces are forbidden")
        needed = [Path(sys.base_prefix).resolve(), ROOT]
        return ["unshare", "--mount", sys.executable, ROOT / "tests" / "uncover.py", *needed, "--"]

    def timeloom(self, *arguments, **options):
        # Sharing one cache saves each test the compiling of kernels.
        cache = Path(tempfile.gettempdir(), f"timeloom-test-kernels-{self.folder.stat().st_uid}")
        environment = os.environ | {"HOME": str(self.folder), "NUMBA_CACHE_DIR": str(cache)}
        environment.pop("XDG_CACHE_HOME", None)
        options = {"cwd": self.folder, "env": environment} | options
        return timeloom(*arguments, command=(*self.uncovering, *self.prefix, TIMELOOM), **options)


@pytest.fixture
def ordinary_user():
    folder = Path(tempfile.mkdtemp(prefix="timeloom-user-"))
    yield OrdinaryUser(folder)
    shutil.rmtree(folder)
