/* Which runtime a call would have reached without us. Python's wheels each bring a private copy of libgomp,
 * and a team started in one copy is unknown to the omp_get_thread_num of another. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gomp.h"

#define NAME(shape, name, words) #name,
static const char names[][56] = {WRAPPED(NAME) CALLED(NAME) REDIRECTED(NAME)};

static const struct runtime *_Atomic runtimes;
static const struct runtime *_Atomic linked; /* Loaded with the program, so that every object binds to it. */

static const struct runtime *known_runtime(const void *address) {
    const struct runtime *runtime = runtimes;
    while (runtime && !holds(runtime->range, address)) runtime = runtime->next;
    return runtime;
}

/* All entries are looked up at once, so that workers need no dlsym. The library stays open for good. */
static const struct runtime *runtime_at(const void *address, bool global) {
    const struct runtime *known = known_runtime(address);
    Dl_info owner;
    if (known || !address || !dladdr(address, &owner)) return known;
    void *library = global ? RTLD_NEXT : dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (!library || !dlsym(library, "GOMP_barrier")) return NULL;
    struct runtime *runtime =
        mmap(NULL, sizeof *runtime, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (runtime == MAP_FAILED) return NULL;
    runtime->range = range_of(address);
    runtime->untouched =
        openmp_logging() == LOGS_NOTHING || holds(runtime->range, dlsym(library, "__kmpc_fork_call"));
    for (size_t entry = 0; entry < ENTRIES; entry++) runtime->entries[entry] = dlsym(library, names[entry]);
    runtime->next = runtimes;
    while (!atomic_compare_exchange_weak(&runtimes, &runtime->next, runtime)) continue;
    return runtime;
}

__attribute__((constructor)) static void find_linked(void) {
    int error = errno;
    /* A dlsym that fails allocates its message, so the usual process, which has no OpenMP, is spared one. */
    extern int omp_get_num_threads(void) __attribute__((weak, visibility("default")));
    if (omp_get_num_threads) {
        linked = runtime_at(dlsym(RTLD_NEXT, "GOMP_barrier"), true);
        dlerror();
    }
    errno = error;
}

static const struct runtime *resolve(const void *code, const struct share *share) {
    bool imports;
    const void *bound = binding_of(code, "omp_", &imports);
    const struct runtime *runtime = known_runtime(bound);
    if (runtime) return runtime;
    binding_of(code, "GOMP_", &imports);
    if (!imports && share && share->team.module.runtime) return share->team.module.runtime; /* A tail call. */
    runtime = runtime_at(bound, false);
    if (!runtime) runtime = runtime_at(dlsym(RTLD_NEXT, "GOMP_barrier"), false);
    if (!runtime) runtime = runtime_at(timeloom_probe_find_local("GOMP_barrier", code), false);
    dlerror();
    return runtime;
}

struct module module_of(const void *code) {
    if (linked) return (struct module){{0, 0}, linked};
    const struct share *share = share_current();
    if (share && share->team.module.runtime &&
        (holds(share->team.module.range, code) || holds(own_range(), code)))
        return share->team.module;
    struct belongings *own = belongings();
    struct recent_modules *recent = own ? &own->recent : NULL;
    if (recent && recent->unloaded != objects_unloaded)
        *recent = (struct recent_modules){.unloaded = objects_unloaded};
    for (int index = 0; recent && index < RECENT_MODULES; index++)
        if (holds(recent->modules[index].range, code)) return recent->modules[index];
    int error = errno;
    struct module module = {range_of(code), resolve(code, share)};
    bool imports;
    binding_of(code, "GOMP_", &imports);
    if (recent && imports && module.runtime) recent->modules[recent->count++ % RECENT_MODULES] = module;
    errno = error;
    return module;
}

/* Without us, the loader would have ended the program in the same way. */
void *entry_of(const struct runtime *runtime, enum entry entry) {
    if (runtime && runtime->entries[entry]) return runtime->entries[entry];
    dprintf(STDERR_FILENO, "timeloom: the program called %s, which no OpenMP runtime of its has.\n",
            names[entry]);
    _exit(127);
}
