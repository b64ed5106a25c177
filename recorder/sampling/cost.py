"""What one sample costs the program here, measured on one that does nothing but watch the clock."""

import subprocess
from pathlib import Path

from timeloom.formats.base.libraries import compiled
from timeloom.formats.base.scratch import scratch_folder
from timeloom.recorder.sampling.plan import plan_sampling
from timeloom.recorder.sampling.sampler import Sampler

_FREQUENCY = 4999  # So that samples far outnumber the other interruptions.


def sample_cost() -> float:
    """In ns. Raises a TimeloomError where nothing can be sampled."""
    plan = plan_sampling([], _FREQUENCY, None)
    # The shell waits to exec until the events are open.
    words = ["sh", "-c", 'echo; read go; exec "$0" interrupted', str(compiled("calibration"))]
    with (
        scratch_folder() as folder,
        subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program,
    ):
        assert program.stdout
        program.stdout.readline()
        sampler = Sampler(plan, program.pid, Path(folder, "samples"))
        try:
            return float(program.communicate()[0])
        finally:
            sampler.stop()
