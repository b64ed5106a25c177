"""How a trace's terms are spelled in OTF2's, and what an export adds so that it reads back whole."""

import re

from timeloom.formats.foreign.otf2 import library as otf2
from timeloom.formats.model import Region, RegionKind

# A record of this parameter tells of one link that ends then, and its value is the link's kind. It has these
# attributes, in the order of their references. A message's comes right before its receive.
WAIT = "timeloom wait"
WAIT_FIELDS = ("source", "start", "waiting", "region", "bytes", "tag", "communicator")
WEIGHT = "timeloom weight"  # The next attribute: what a sample is worth, where that is not its period.
# The descriptions of the attributes that an enter or a leave has. One of the second kind is a string.
ARGUMENT, JSON_ARGUMENT = "argument", "argument, as JSON"
MARK_WITH_ARGUMENTS = b"mark with arguments"  # A category. The last line of such a marker is a JSON object.
STATE = "timeloom thread state"  # A metric whose values are those of State.
PID, NAME = "timeloom pid", "timeloom name"  # Properties of a location group.

# A region has no field for its module, so that is in its description.
_MODULE, _INLINED = "in module ", "inlined "
_LIBRARIES = ("MPI", "OpenMP", "pthread", "I/O")

# In the order of OTF2_CollectiveOp.
_OPERATIONS = (
    "barrier", "bcast", "gather", "gatherv", "scatter", "scatterv", "allgather", "allgatherv", "alltoall",
    "alltoallv", "alltoallw", "allreduce", "reduce", "reduce_scatter", "scan", "exscan",
    "reduce_scatter_block",
)  # fmt: skip
FROM_ROOT = (1, 4, 5)  # Broadcast and the scatters.
TO_ROOT = (2, 3, 12)  # The gathers and reduce.
AMONG_ALL = (0, 6, 8, 11, 16)  # Barrier, allgather, alltoall, allreduce and reduce-scatter in blocks.
_CREATE_HANDLE = 17

_FUNCTION, _CODE, _ONE_TO_ALL, _ALL_TO_ONE, _ALL_TO_ALL, _OTHER_COLLECTIVE = 1, 4, 23, 24, 25, 26
_USER, _COMPILER, _SAMPLING = 1, 2, 21
_ROLES = {  # OTF2_RegionRole, by the start of a name.
    r"!\$omp parallel": 5, r"!\$omp for": 3, r"!\$omp sections": 6, r"!\$omp critical": 12,
    r"!\$omp barrier": otf2.BARRIER_ROLES[0], r"!\$omp implicit barrier": otf2.BARRIER_ROLES[1],
    r"!\$omp task(wait|group)": 22, r"!\$omp task": 20, r"MPI_I?[bB]arrier": otf2.BARRIER_ROLES[0],
    r"MPI_File_": 27, r"MPI_(Win_|Put|Get|Accumulate|Fetch_and_op|Compare_and_swap)": 29,
    r"(?i:MPI_\w*(send|recv|probe))": 28,
}  # fmt: skip


def collective(name: str) -> tuple[int, bool]:
    """The operation that an MPI call starts, and whether the call waits for its end."""
    word = name.lower().removeprefix("mpi_")
    if word[:1] == "i" and word[1:] in _OPERATIONS:
        return _OPERATIONS.index(word[1:]), False
    return _OPERATIONS.index(word) if word in _OPERATIONS else _CREATE_HANDLE, True


def _role(region: Region) -> int:
    if region.kind == RegionKind.ARTIFICIAL:
        return otf2.ARTIFICIAL_ROLE
    if role := next((role for pattern, role in _ROLES.items() if re.match(pattern, region.name)), None):
        return role
    if region.name.startswith("MPI_") and (operation := collective(region.name)[0]) != _CREATE_HANDLE:
        families = {_ONE_TO_ALL: FROM_ROOT, _ALL_TO_ONE: TO_ROOT, _OTHER_COLLECTIVE: (14, 15)}
        return next((role for role, members in families.items() if operation in members), _ALL_TO_ALL)
    return _CODE if region.kind == RegionKind.MANUAL else _FUNCTION


def described(region: Region, logged: bool) -> tuple[str, int, int]:
    """Its description, role and paradigm."""
    paradigm = _SAMPLING if not logged else _COMPILER if region.kind == RegionKind.NATIVE else _USER
    if region.name.startswith(("MPI_", "!$omp ")):
        paradigm = otf2.MPI_PARADIGM if region.name.startswith("MPI_") else otf2.OPENMP_PARADIGM
    elif region.module == "pthread":
        paradigm = otf2.PTHREAD_PARADIGM
    description = region.module and _INLINED * (region.kind == RegionKind.INLINED) + _MODULE + region.module
    return description, _role(region), paradigm


def module_and_kind(description: str, role: int) -> tuple[str, RegionKind]:
    before, ours, module = description.partition(_MODULE)
    if role == otf2.ARTIFICIAL_ROLE or not ours or before not in ("", _INLINED):
        return "", RegionKind.ARTIFICIAL if role == otf2.ARTIFICIAL_ROLE else RegionKind.NATIVE
    return (
        module,
        RegionKind.INLINED if before else RegionKind.LIBRARY if module in _LIBRARIES else RegionKind.NATIVE,
    )
