"""The bytes that a visit of a region would take in Score-P's OTF2."""

import re

_TIMESTAMP = 9
# The most that each record takes, as OTF2_EventSizeEstimator gives it for few communicators.
_SEND = _RECEIVE = 23
_IMMEDIATE, _REQUEST = 32, 10
_COLLECTIVE_BEGIN, _COLLECTIVE_END = 2, 28
_FORK, _JOIN, _TEAM, _TASK, _LOCK = 8, 3, 4, 14, 13

_COLLECTIVES = (
    "barrier|bcast|(all)?(gatherv?|reduce)|scatterv?|alltoall[vw]?|reduce_scatter(_block)?|(ex)?scan"
)
# A non-blocking call is charged the record of its completion too.
_RECORDS = {
    r"mpi_[bsr]?send": [_SEND],
    r"mpi_m?recv": [_RECEIVE],
    r"mpi_sendrecv(_replace)?": [_SEND, _RECEIVE],
    r"mpi_(i[bsr]?send|im?recv|start(all)?)": [_IMMEDIATE, _REQUEST],
    rf"mpi_i?({_COLLECTIVES})": [_COLLECTIVE_BEGIN, _COLLECTIVE_END],
    r"!\$omp parallel( .*)?": [_FORK, _JOIN, _TEAM, _TEAM],
    r"!\$omp task( @.*)?": [_TASK] * 4,  # Created, switched to, completed, and switched from.
    r"!\$omp (critical|ordered)( @.*)?": [_LOCK, _LOCK],
    r"omp_(un)?set_(nest_)?lock( @.*)?": [_LOCK],
}
_PATTERNS = [(re.compile(pattern, re.IGNORECASE), sizes) for pattern, sizes in _RECORDS.items()]


def otf2_bytes_per_visit(regions: int) -> int:
    """An enter and a leave, each with a timestamp and a record that ends in the region's id."""
    return 2 * (_TIMESTAMP + 2 + max(1, (max(0, regions - 1).bit_length() + 7) // 8))


def own_record_bytes(name: str) -> int:
    """What an MPI call or an OpenMP construct adds to that."""
    sizes = next((sizes for pattern, sizes in _PATTERNS if pattern.fullmatch(name)), [])
    return sum(sizes) + _TIMESTAMP * len(sizes)
