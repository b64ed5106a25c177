"""Numbers and layouts of linux/perf_event.h and of perf.data. Importing this loads no array library."""

import ctypes
import struct
from enum import IntEnum, IntFlag

from timeloom.formats.base.c_enums import enums

SAMPLER = enums("sampler/stream.h")
MAGIC = b"PERFILE2"
PIPE_HEADER_SIZE = 16


class EventType(IntEnum):
    HARDWARE = 0
    SOFTWARE = 1
    CACHE = 3
    RAW = 4


# By `config`. The first of each is the usual spelling.
HARDWARE_NAMES = (
    ("cycles", "cpu-cycles"),
    ("instructions",),
    ("cache-references",),
    ("cache-misses",),
    ("branches", "branch-instructions"),
    ("branch-misses",),
    ("bus-cycles",),
    ("stalled-cycles-frontend", "idle-cycles-frontend"),
    ("stalled-cycles-backend", "idle-cycles-backend"),
    ("ref-cycles",),
)
SOFTWARE_NAMES = (
    ("cpu-clock",),
    ("task-clock",),
    ("page-faults", "faults"),
    ("context-switches", "cs"),
    ("cpu-migrations", "migrations"),
    ("minor-faults",),
    ("major-faults",),
    ("alignment-faults",),
    ("emulation-faults",),
    ("dummy",),
    ("bpf-output",),
    ("cgroup-switches",),
)
DUMMY = 9
BRANCH_CALL_STACK = 1 << 11  # In `branch_sample_type`.


class Field(IntFlag):
    """What a sample holds."""

    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    ID = 1 << 6
    CPU = 1 << 7
    PERIOD = 1 << 8
    STREAM_ID = 1 << 9
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    IDENTIFIER = 1 << 16


class Reading(IntFlag):
    """What reading a counter gives."""

    TIME_ENABLED = 1 << 0
    TIME_RUNNING = 1 << 1
    ID = 1 << 2
    GROUP = 1 << 3
    LOST = 1 << 4


class Record(IntEnum):
    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    LOST_SAMPLES = 13
    SWITCH = 14
    DEFERRED_CHAIN = 22
    # Written by perf itself.
    ATTRIBUTES = 64
    TRACING_DATA = 66
    BUILD_ID = 67
    AUXTRACE = 71
    EVENT_UPDATE = 78
    FEATURE = 80
    COMPRESSED = 81
    COMPRESSED2 = 83
    # Only in a spool.
    UNWRITTEN = SAMPLER.RECORD_UNWRITTEN
    ROUND = SAMPLER.RECORD_ROUND
    END = SAMPLER.RECORD_END
    TOTALS = SAMPLER.RECORD_TOTALS
    SWITCHES = SAMPLER.RECORD_SWITCHES
    GAP = SAMPLER.RECORD_GAP
    READING = SAMPLER.RECORD_READING
    IDS = SAMPLER.RECORD_IDS
    BOOT = SAMPLER.RECORD_BOOT
    CHECKSUM = SAMPLER.RECORD_CHECKSUM
    PYTHON_CODE = SAMPLER.RECORD_PYTHON_CODE


def pack_record(kind: Record, body: bytes, misc: int = 0) -> bytes:
    body += bytes(-len(body) % 8)
    return struct.pack("IHH", kind, misc, 8 + len(body)) + body


UPDATE_NAME = 2

MISC_MODE = 7
MISC_KERNEL = 1
MISC_USER = 2
MISC_MMAP_DATA = MISC_COMM_EXEC = MISC_SWITCH_OUT = 1 << 13
MISC_BUILD_ID = 1 << 14
MISC_BUILD_ID_SIZE = 1 << 15

# Markers in a call chain, as signed numbers.
CONTEXT_KERNEL = -128
CONTEXT_USER = -512
CONTEXT_USER_DEFERRED = -640  # A cookie follows, which names a later record with the chain of user code.
CONTEXT_TRUNCATED = enums("unwind/unwind.h").TRUNCATED  # Only in a spool.
CONTEXT_LOWEST = -4095

_FLAGS = (
    "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap comm freq "
    "inherit_stat enable_on_exec task watermark precise_ip mmap_data sample_id_all exclude_host "
    "exclude_guest exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec use_clockid "
    "context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup text_poke build_id"
)


class Attributes(ctypes.Structure):
    """struct perf_event_attr. `sample_period` is a frequency where `freq` is set."""

    _fields_ = (
        ("type", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("config", ctypes.c_uint64),
        ("sample_period", ctypes.c_uint64),
        ("sample_type", ctypes.c_uint64),
        ("read_format", ctypes.c_uint64),
        *((name, ctypes.c_uint64, 2 if name == "precise_ip" else 1) for name in _FLAGS.split()),
        ("wakeup_watermark", ctypes.c_uint32),
        ("bp_type", ctypes.c_uint32),
        ("config1", ctypes.c_uint64),
        ("config2", ctypes.c_uint64),
        ("branch_sample_type", ctypes.c_uint64),
        ("sample_regs_user", ctypes.c_uint64),
        ("sample_stack_user", ctypes.c_uint32),
        ("clockid", ctypes.c_int32),
    )

    def changed(self, **fields: int) -> "Attributes":
        copy = Attributes.from_buffer_copy(self)
        copy.size = ctypes.sizeof(Attributes)
        for name, value in fields.items():
            setattr(copy, name, value)
        return copy

    @property
    def is_cycles(self) -> bool:
        """The upper half of `config` may name a type of core."""
        return bool(self.type == EventType.HARDWARE and self.config & 0xFFFFFFFF == 0)

    @property
    def is_clock(self) -> bool:
        return bool(self.type == EventType.SOFTWARE and self.config <= 1)
