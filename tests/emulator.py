"""An AArch64 machine in QEMU whose cycle counter works, made of Debian 12's packages. It has no network.

Run this file to build it, in build/emulator. One instruction there takes one cycle and one ns. Cycles and
instructions are its only events, and only cycles can trigger samples. Its clock jumps while it is idle.
"""

import os
import re
import select
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from support import ROOT, require, run

HOME = ROOT / "build" / "emulator"
KERNELS = {"6.1": "linux-image-arm64", "6.12": "linux-image-6.12-arm64"}
COMPILER = "aarch64-linux-gnu-gcc"

_ROOT = HOME / "root"
_SITE = _ROOT / "usr/local/lib/python3.11/dist-packages"
_PACKAGES = "python3", "libstdc++6", "dash", "busybox-static", "util-linux"
_MODULES = "virtio_mmio", "netfs", "fscache", "9pnet", "9pnet_virtio", "9p"
_PLATFORMS = "_2_34", "_2_28", "_2_27", "_2_26", "_2_24", "2014"
_SECONDS = 900  # For one command.

_INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in {" ".join(_MODULES)}; do [ ! -e /$module.ko ] || insmod /$module.ko; done
share="-t 9p -o trans=virtio,version=9p2000.L,msize=512000"
mount $share,cache=loose,ro root /mnt
mount $share shared /mnt/shared
mount -t proc proc /mnt/proc; mount -t sysfs sys /mnt/sys; mount -t devtmpfs dev /mnt/dev
mkdir /mnt/dev/shm; mount -t tmpfs shm /mnt/dev/shm; mount -t tmpfs tmp /mnt/tmp
mkdir /mnt/tmp/bin; chroot /mnt /bin/busybox --install -s /tmp/bin
exec switch_root /mnt /bin/sh /serve
"""
# Compiling kernels would take minutes here.
_SERVE = """
export PATH=/usr/local/bin:/usr/bin:/bin:/tmp/bin NUMBA_DISABLE_JIT=1
echo "GUEST-STATUS 0"
while read -r number; do
    mkdir -m 777 /tmp/$number; cd /tmp/$number
    HOME=$PWD sh -e /shared/$number/script </dev/null >stdout 2>stderr
    status=$?
    cp -r * /shared/$number/; cd /; rm -r /tmp/$number
    echo "GUEST-STATUS $status"
done
"""


def _apt(program, *words, **options):
    """With a state of its own, so that the host needs no second architecture."""
    settings = {
        "APT::Architecture": "arm64", "APT::Architectures::": "arm64", "Dir::Cache": HOME / "apt/cache",
        "Dir::State::Lists": HOME / "apt/lists", "Dir::State::status": os.devnull, "Debug::NoLocking": 1,
        "APT::Sandbox::User": run("id", "-un").stdout.strip(),
    }  # fmt: skip
    return run(
        require(program), *(f"-o{name}={value}" for name, value in settings.items()), *words, **options
    )


def _build_system():
    for folder in ("apt/lists/partial", "apt/cache/archives/partial"):
        (HOME / folder).mkdir(parents=True, exist_ok=True)
    for folder in ("proc", "sys", "dev", "tmp", "shared", "etc", "usr/local/bin"):
        (_ROOT / folder).mkdir(parents=True, exist_ok=True)
    _apt("apt-get", "update")
    _apt("apt-get", "install", "--yes", "--download-only", "--no-install-recommends", *_PACKAGES)
    for package in (HOME / "apt/cache/archives").glob("*.deb"):
        run("dpkg", "-x", package, _ROOT)
    (_ROOT / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    run(
        sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", "--target", _SITE,
        "--python-version=3.11", *(f"--platform=manylinux{tag}_aarch64" for tag in _PLATFORMS),
        "--constraint", ROOT / "requirements.lock", *wanted,
    )  # fmt: skip


def _build_kernel(version):
    folder = HOME / version
    (ramfs := folder / "ramfs").joinpath("bin").mkdir(parents=True, exist_ok=True)
    (ramfs / "mnt").mkdir(exist_ok=True)
    package = re.search(r"Depends: (linux-image\S+)", _apt("apt-cache", "depends", KERNELS[version]).stdout)[
        1
    ]
    _apt("apt-get", "download", package, cwd=folder)
    modules = "\\|".join(_MODULES)
    script = f"""
        dpkg-deb --fsys-tarfile {package}_*.deb |
            tar x --wildcards './boot/vmlinuz*' '*/9p*.ko*' '*/virtio_mmio.ko*' '*/kernel/fs/*'
        find . -regex '.*/kernel/.*/\\({modules}\\).ko.*' -exec mv {{}} ramfs \\;
        find ramfs -name '*.xz' -exec xz -df {{}} +
        mv boot/vmlinuz* image
        rm -rf boot lib usr *.deb
    """
    run("sh", "-ec", script, cwd=folder)
    shutil.copy(_ROOT / "bin/busybox", ramfs / "bin")
    (ramfs / "init").write_text(_INIT)
    (ramfs / "init").chmod(0o755)
    run("sh", "-c", f"find . | {require('cpio')} --quiet -o -H newc > ../initrd", cwd=ramfs)


def _install_timeloom():
    shutil.rmtree(_SITE / "timeloom", ignore_errors=True)
    shutil.copytree(ROOT / "timeloom", _SITE / "timeloom", ignore=shutil.ignore_patterns("__pycache__"))
    (facts := _SITE / "timeloom-0.dist-info").mkdir(exist_ok=True)
    (facts / "METADATA").write_text(distribution("timeloom").read_text("METADATA"))
    cmake, built = Path(sys.executable).with_name("cmake"), HOME / "native"
    run(
        cmake, "-S", ROOT / "recorder/native", "-B", built, "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64", f"-DCMAKE_C_COMPILER={require(COMPILER)}",
        "-DCMAKE_BUILD_TYPE=RelWithDebInfo",
    )  # fmt: skip
    run(cmake, "--build", built, "--parallel")
    run(cmake, "--install", built, "--prefix", _SITE)
    (launcher := _ROOT / "usr/local/bin/timeloom").write_text('#!/bin/sh\nexec python3 -m timeloom "$@"\n')
    launcher.chmod(0o755)
    (_ROOT / "serve").write_text(_SERVE)
    # Bytecode is the same on every CPU, so the host's own Debian makes it.
    run("/usr/bin/python3", "-m", "compileall", "-qj0", "-x", "/tests?/", _ROOT / "usr/lib/python3.11", _SITE)


def build():
    """All but timeloom itself is kept until the locked versions, or this file, change."""
    os.umask(0o022)
    stamp, inputs = HOME / "built from", Path(__file__).read_text() + (ROOT / "requirements.lock").read_text()
    if not (stamp.exists() and stamp.read_text() == inputs):
        shutil.rmtree(HOME, ignore_errors=True)
        _build_system()
        for version in KERNELS:
            _build_kernel(version)
        stamp.write_text(inputs)
    _install_timeloom()


class Machine:
    """A running one. The folder `shared` is its /shared. Its cores sign return addresses."""

    def __init__(self, kernel, shared, cpus=1):
        assert (HOME / kernel / "initrd").exists(), "run `make test-counters`, which builds the machine"
        self.kernel, self.shared, self._commands = kernel, shared, 0
        shared.chmod(0o755)
        words = [
            require("qemu-system-aarch64"), "-M", "virt", "-cpu", "max,pauth-impdef=on,sve=off,sme=off",
            "-smp", cpus, "-m", 3072, "-icount", "shift=0,sleep=off", "-nic", "none", "-display", "none",
            "-monitor", "none", "-serial", "stdio", "-no-reboot", "-kernel", HOME / kernel / "image",
            "-initrd", HOME / kernel / "initrd",
            "-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests",
        ]  # fmt: skip
        for tag, folder in ("root", _ROOT), ("shared", shared):
            words += ["-fsdev", f"local,id={tag},path={folder},security_model=none"]
            words += ["-device", f"virtio-9p-device,fsdev={tag},mount_tag={tag}"]
        self._qemu = subprocess.Popen(list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._status()

    def close(self):
        with self._qemu:
            self._qemu.kill()

    def _status(self):
        console, deadline = b"", time.monotonic() + _SECONDS
        while not (found := re.search(rb"GUEST-STATUS (\d+)\r?\n", console)):
            ready, _, _ = select.select([self._qemu.stdout], [], [], max(0, deadline - time.monotonic()))
            if not (ready and (more := os.read(self._qemu.stdout.fileno(), 4096))):
                self.close()
                raise AssertionError(f"the machine stopped answering: {console.decode(errors='replace')}")
            console += more
        return int(found[1])

    def run(self, script, user="root", paranoid=2, before="", status=0):
        """Runs a shell script in a new folder, and returns a copy of that, with `stdout` and `stderr`.

        Root runs `before` first. Mounts last only as long as the script.
        """
        self._commands += 1
        (folder := self.shared / str(self._commands)).mkdir()
        becoming = "" if user == "root" else "setpriv --reuid=65534 --regid=65534 --clear-groups"
        inner = f"{before}\nexec {becoming} sh -ec {shlex.quote(script)}"
        (folder / "script").write_text(
            f"echo {paranoid} > /proc/sys/kernel/perf_event_paranoid\n"
            f"unshare --mount sh -ec {shlex.quote(inner)}\n"
        )
        self._qemu.stdin.write(b"%d\n" % self._commands)
        self._qemu.stdin.flush()
        assert self._status() == status, (folder / "stderr").read_text()
        return folder


if __name__ == "__main__":
    build()
