"""The wheel in dist/, with its real dependencies. .ci/check-wheel builds it and runs these slow checks."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from urllib.parse import urljoin

import pytest
from pythons import VERSIONS, python
from support import PROGRAMS, ROOT, require, rows_by_name, run, timeloom, timeloom_json

NOBODY = 65534
PARTS = "probe", "patch", "drain", "sampler", "waits", "heap"
COMPILED = {*(f"libtimeloom-{part}.so" for part in PARTS), "thumbnails", "calibration", "calibration-plain"}
SUFFIXES = {".py", ".typed", ".c", ".h", ".map", ".ld", ".s", ".txt", ".html", ".css", ".js", ".svg"}
SUFFIXES |= {".bash", ".zsh", ".fish"}
SCRIPT = "def step(): pass\nfor _ in range(1234): step()\n"


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "dist").glob("*manylinux*.whl")
    return path


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(wheel):
    listing = "ls-files", "--cached", "--others", "--exclude-standard"
    known = run("git", *listing, "timeloom", "formats", "recorder", "viewer", cwd=ROOT).stdout.splitlines()
    sources = {f"timeloom/{name.removeprefix('timeloom/')}" for name in known if (ROOT / name).is_file()}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if not name.endswith("/") and ".dist-info/" not in name}
    assert held == sources | {f"timeloom/lib/{name}" for name in COMPILED}
    assert not [name for name in sources if Path(name).suffix not in SUFFIXES]


@pytest.fixture(scope="module", params=os.environ.get("WHEEL_PYTHONS", "").split() or VERSIONS)
def venv(request, wheel):
    """Outside the checkout, where any user can read it."""
    with tempfile.TemporaryDirectory(prefix="timeloom-wheel-") as top:
        os.chmod(top, 0o755)
        folder = Path(top, "venv")
        run(python(request.param), "-m", "venv", folder, umask=0o022)
        install = "install", "--quiet", "--no-compile", "--constraint", ROOT / "requirements.lock"
        run(folder / "bin/pip", *install, wheel, cwd=top, umask=0o022)
        run(folder / "bin/pip", "check", cwd=top)
        yield folder


def new_folder(venv, mode):
    folder = Path(tempfile.mkdtemp(dir=venv.parent))
    folder.chmod(mode)
    return folder


def served(command, **options):
    """The viewer's page, and a script that it names."""
    words = [*map(str, command), "view", "--no-browser", "--port", "0", "c.h5"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, **pipes, **options) as viewer:
        try:
            said = ""
            while not (address := re.search(r"http://(127\.0\.0\.1|localhost):\d+\S*", said)):
                line = viewer.stdout.readline()
                assert line, said
                said += line
            handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
            browser = urllib.request.build_opener(*handlers)
            with browser.open(address[0], timeout=600) as answer:
                page = answer.read().decode()
                script = urljoin(answer.url, re.search(r'src="([^":]*main\.js)"', page)[1])
            with browser.open(script, timeout=600) as answer:
                return page, answer.read()
        finally:
            viewer.terminate()


def do_the_main_job(venv, home, prefix=()):
    folder = new_folder(venv, 0o777)
    for name in ("fib.c", "spin.h"):
        shutil.copyfile(PROGRAMS / name, folder / name)
    (folder / "steps.py").write_text(SCRIPT)
    environment = {"PATH": f"{venv}/bin:/usr/bin:/bin", "HOME": str(home), "TMPDIR": str(folder)}
    options = {"command": (*prefix, venv / "bin/timeloom"), "cwd": folder, "env": environment}

    timeloom("instrument", "gcc", "-O2", "-g", "fib.c", "-o", "fib", **options)
    wrappers = "--heap", "--locks", "--io"
    assert (
        "fib(20) = 6765" in timeloom("record", *wrappers, "-o", "c.h5", "--", "./fib", 20, **options).stdout
    )
    rows = rows_by_name(timeloom_json("profile", "c.h5", **options))
    assert (rows["main"]["calls"], rows["fib"]["calls"]) == (1, 21_891)

    timeloom("record", "-o", "python.h5", "--", "python", "steps.py", **options)
    assert rows_by_name(timeloom_json("profile", "python.h5", **options))["step"]["calls"] == 1234

    timeloom("demo", "--no-view", "--output", "demo.h5", **options)
    assert rows_by_name(timeloom_json("profile", "demo.h5", **options))["main"]["calls"] == 1

    page, script = served(**options)
    assert "timeloom" in page
    assert script == next(venv.glob("lib/*/site-packages/timeloom/viewer/app/static/main.js")).read_bytes()


def as_ordinary_user(venv):
    """Root ignores modes. Python may lie in a folder that is closed to others, so it is uncovered."""
    if os.getuid():
        return ()
    base = run(venv / "bin/python", "-c", "import sys; print(sys.base_prefix)").stdout.strip()
    user = require("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
    if not run(*user, "sh", "-c", '"$0" -c pass', venv / "bin/python", status=None).returncode:
        return user
    return "unshare", "--mount", sys.executable, ROOT / "tests/uncover.py", Path(base).resolve(), "--", *user


def test_the_main_job_works_with_a_read_only_installation_and_home(venv):
    """It comes first, while the installation holds no compiled kernels."""
    home, prefix = new_folder(venv, 0o555), as_ordinary_user(venv)
    run("chmod", "-R", "a-w", venv)
    try:
        for folder in (home, venv):
            assert "denied" in run(*prefix, "env", "LC_ALL=C", "touch", folder / "new", status=1).stderr
        do_the_main_job(venv, home, prefix)
    finally:
        run("chmod", "-R", "u+w", venv)


def test_the_main_job_works_from_a_new_installation(venv):
    do_the_main_job(venv, new_folder(venv, 0o755))
