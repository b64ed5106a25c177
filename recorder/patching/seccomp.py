"""Whether the seccomp filters that a program inherits from us let it read its memory through the kernel."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# With nothing to copy, the call succeeds unless a filter stops it.
_TRIAL = """
import ctypes, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.exit(ctypes.CDLL(None).process_vm_readv(os.getpid(), *[ctypes.c_long(0)] * 5))
"""


def trusted_filters() -> int:
    """How many this process has, as in a container. 0 if there are none, or if they forbid it."""
    with suppress(OSError):
        found = re.search(rb"^Seccomp_filters:\t([1-9]\d*)", Path("/proc/self/status").read_bytes(), re.M)
        trial = sys.executable, "-I", "-S", "-c", _TRIAL
        if found and not subprocess.run(trial, capture_output=True, check=False).returncode:
            return int(found[1])
    return 0
