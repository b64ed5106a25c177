/* Tells Open MPI from MPICH and its descendants, once MPI is initialized. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../../probe/linking.h"
#include "mpi_wrappers.h"

enum { LONGEST_VERSION = 1 << 16, THREAD_MULTIPLE = 3 };

struct abi abi;

struct arrival read_status(word statuses, size_t index) {
    union status status;
    const void *at = (const char *)statuses + index * abi.status_size;
    if (abi.open_mpi) {
        memcpy(&status.open_mpi, at, sizeof status.open_mpi);
        return (struct arrival){status.open_mpi.source, status.open_mpi.tag, status.open_mpi.bytes,
                                status.open_mpi.cancelled};
    }
    memcpy(&status.mpich, at, sizeof status.mpich);
    uint64_t high = status.mpich.high_and_cancelled;
    return (struct arrival){status.mpich.source, status.mpich.tag, high >> 1 << 32 | status.mpich.low,
                            high & 1};
}

/* Only for a type that MPI has just accepted: asking about any other would raise an error. */
uint64_t bytes_of(int64_t count, word type) {
    long long size = 0;
    if (count > 0) abi.type_size(type, &size);
    return size > 0 ? (uint64_t)count * (uint64_t)size : 0;
}

static void *find(const char *name, const struct call *call) {
    return wrapped_real(&(struct wrapped){.name = name}, call->caller);
}

static bool choose_open_mpi(const struct call *call) {
    word (*from_fortran)(int) = find("PMPI_Comm_f2c", call);
    if (!from_fortran) return false;
    abi.open_mpi = true, abi.no_process = -2, abi.no_status = 0, abi.in_place = 1;
    abi.world = from_fortran(0), abi.self = from_fortran(1), abi.no_comm = from_fortran(2);
    abi.status_size = sizeof((union status){0}).open_mpi;
    return true;
}

static bool choose_mpich(void) {
    abi.open_mpi = false, abi.no_process = -1, abi.no_status = 1, abi.in_place = (word)-1;
    abi.world = 0x44000000, abi.self = 0x44000001, abi.no_comm = 0x04000000;
    abi.status_size = sizeof((union status){0}).mpich;
    return true;
}

static bool choose(const struct call *call) {
    int (*describe)(char *, int *) = find("PMPI_Get_library_version", call);
    Dl_info library;
    /* Either can also be built with MPI 5's standard ABI, and then gives the same description. */
    if (!describe || !dladdr(describe, &library) || strstr(library.dli_fname, "libmpi_abi")) return false;
    char *version = calloc(1, LONGEST_VERSION);
    int length;
    bool chosen = false;
    if (version && !describe(version, &length)) {
        if (starts_with(version, "Open MPI"))
            chosen = choose_open_mpi(call);
        else if (starts_with(version, "MPICH") || starts_with(version, "MVAPICH") ||
                 starts_with(version, "Intel(R) MPI") ||
                 (starts_with(version, "MPI VERSION") && strstr(version, "CRAY MPICH")))
            chosen = choose_mpich();
    }
    free(version);
    return chosen;
}

static bool join(const struct call *call) {
    int (*thread_level)(int *) = find("PMPI_Query_thread", call);
    int level, rank, size;
#define FOUND(field, name) (abi.field = find("PMPI_" #name, call))
    if (!(thread_level && FOUND(comm_rank, Comm_rank) && FOUND(comm_size, Comm_size) &&
          FOUND(is_inter, Comm_test_inter) && FOUND(comm_group, Comm_group) &&
          FOUND(remote_group, Comm_remote_group) && FOUND(group_size, Group_size) &&
          FOUND(translate, Group_translate_ranks) && FOUND(group_free, Group_free) &&
          FOUND(type_size, Type_size_x) && choose(call)))
        return false;
    if (thread_level(&level) || abi.comm_rank(abi.world, &rank) || abi.comm_size(abi.world, &size))
        return false;
    abi.threaded = level == THREAD_MULTIPLE;
    uint64_t job = job_id(size);
    if (!communicators_begin(job)) return false;
    NOTE(JOINED, job, rank, size);
    return true;
}

word initialize(struct call *call) {
    word result = proceed(call);
    int error = errno;
    bool joined = !failed(result) && join(call);
    if (joined) abi.known = true;
    if (!joined && !failed(result)) NOTE(UNKNOWN_MPI, 0);
    dlerror();
    errno = error;
    return result;
}

word finalize(struct call *call) {
    abi.known = false;
    return proceed(call);
}
