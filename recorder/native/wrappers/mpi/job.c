/* A number on which all ranks of a job agree without talking to each other, from what their launcher says. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "mpi_wrappers.h"

/* The finalizer of SplitMix64. The top bits are clear, so that the result is never negative. */
uint64_t mix(uint64_t hash, uint64_t value) {
    uint64_t bits = hash * 0x9e3779b97f4a7c15u + value + 1;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return (bits ^ bits >> 31) >> 2;
}

static uint64_t mix_text(uint64_t hash, const char *text) {
    for (; text && *text; text++) hash = mix(hash, (unsigned char)*text);
    return hash;
}

/* MPICH's launcher puts no name of the job in the environment. Its proxy on each host holds the other end of
 * PMI_FD, and has the launcher's address among its arguments. */
static uint64_t hydra_job(void) {
    const char *descriptor = getenv("PMI_FD");
    struct ucred proxy;
    socklen_t length = sizeof proxy;
    if (!descriptor || getsockopt(atoi(descriptor), SOL_SOCKET, SO_PEERCRED, &proxy, &length)) return 0;
    char path[64], *argument = NULL;
    snprintf(path, sizeof path, "/proc/%d/cmdline", (int)proxy.pid);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    uint64_t hash = 0;
    size_t space = 0;
    for (bool wanted = false; getdelim(&argument, &space, '\0', file) > 0;) {
        if (wanted) hash = mix_text(hash, argument);
        wanted = !strcmp(argument, "--control-port") || !strcmp(argument, "--pgid");
    }
    free(argument);
    fclose(file);
    return hash;
}

uint64_t job_id(int size) {
    if (size == 1) return mix(timeloom_probe_ticks(), (uint64_t)getpid());
    uint64_t hash = mix_text(0, getenv("I_MPI_HYDRA_UUID"));
    if (!hash) hash = hydra_job();
    /* Open MPI 4's namespace has only 16 bits that vary, but its key for transports is random. */
    if (!hash)
        hash =
            mix_text(mix_text(0, getenv("PMIX_NAMESPACE")), getenv("OMPI_MCA_orte_precondition_transports"));
    if (!hash) hash = mix_text(mix_text(0, getenv("FLUX_JOB_ID")), getenv("PALS_APID"));
    if (!hash) hash = mix_text(mix(mix_text(0, getenv("SLURM_JOB_ID")), 0), getenv("SLURM_STEP_ID"));
    return mix(hash, (uint64_t)size);
}
