/* How a process finds the arena, and notices that it has been forked. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "environment.h"
#include "linking.h"
#include "probe.h"

static pthread_key_t thread_key;
static bool started;
void process_start(void) {
    linked_trust_libc();
    started = true;
}

/* The loader runs ifunc resolvers, and the program's preinit functions, before libc can be called and perhaps
 * before the probe is relocated. Setting `environ` is the first thing that libc does. */
bool process_has_started(void) {
    static void *volatile relocated = (void *)&relocated;
    if (LIKELY(started)) return true;
    if (relocated != &relocated || !environ) return false;
    process_start();
    return true;
}

/* Once the recorder is gone, its process id and descriptor may be another's. The name of the memfd is
 * unique to the run, so nothing else is ever opened. */
static struct arena *map_arena(const char *value) {
    static const char prefix[] = "/memfd:";
    char path[64], target[128] = {0};
    const char *name = value ? strchr(value, ' ') : NULL;
    if (!name || (size_t)(name - value) >= sizeof path) return NULL;
    *(char *)mempcpy(path, value, (size_t)(name - value)) = '\0';
    name++;
    if (readlink(path, target, sizeof target - 1) < 0 || strncmp(target, prefix, sizeof prefix - 1) ||
        strncmp(target + sizeof prefix - 1, name, strlen(name)))
        return NULL;
    int file = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (file < 0) return NULL;
    struct arena *shared = mmap(NULL, ARENA_HEAD_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    syscall(SYS_close, file);
    if (shared == MAP_FAILED) return NULL;
    /* A core dump would allocate every page. Longer views inherit this. */
    madvise(shared, ARENA_HEAD_BYTES, MADV_DONTDUMP);
    if (shared->magic == ARENA_MAGIC) return shared;
    munmap(shared, ARENA_HEAD_BYTES);
    return NULL;
}

bool process_can_pass_on(void) {
    const char *address = environment_setting(SET_ARENA);
    char path[strlen(address) + 1];
    *(char *)mempcpy(path, address, strcspn(address, " ")) = '\0';
    return !access(path, W_OK) &&
           !access(linked_probe()->l_name, R_OK); /* By the rights that an exec leaves. */
}

static void begin(enum process_event event, bool attaching) {
    int error = errno;
    if (arena && !arena->use_tsc) clock_shift = arena->clock_offset - namespace_offset();
    process->pid = recordings ? identity_begin(event, attaching) : (uint32_t)getpid();
    process_close_fast_paths();
    errno = error;
}

void process_notice_fork(void) {
    self.stub_cells = &no_cells; /* They are the parent's. */
    begin(PROCESS_FORKED, false);
}

void process_check_fork(void) {
    if (!process->pid) begin(PROCESS_FOUND, false);
}

static void before_fork(void) {
    process_check_fork();
    identity_before_fork();
}

static bool watch_process(void (*after_fork)(void), void (*after_thread)(void *)) {
    if (process != &unattached) return true;
    struct process *wiped = allocate(SMALL_BYTES + sizeof *wiped) /* A page of its own. */;
    if (!wiped || pthread_key_create(&thread_key, after_thread)) return false;
    madvise(wiped, sizeof *wiped, MADV_WIPEONFORK); /* For the forks that run no handlers. */
    process = wiped;
    pthread_atfork(before_fork, NULL, after_fork);
    return true;
}

/* An earlier arena stays mapped, since threads let go of their slots in it only at their next event. */
bool process_attach(const char *address, enum process_event event, void (*after_fork)(void),
                    void (*after_thread)(void *)) {
    struct arena *shared = map_arena(address);
    if (shared) arena = shared;
    if (!shared || !watch_process(after_fork, after_thread)) {
        if (shared) count(COUNT_LOST_THREADS, 1);
        switched_off = true;
        return false;
    }
    unloads++; /* The ids of functions and modules were the earlier arena's. */
    recordings++;
    begin(event, true);
    count(COUNT_PROCESSES, 1);
    switched_off = false;
    return true;
}

void process_watch_thread(void) { pthread_setspecific(thread_key, &self); }

void process_watch_silent_thread(void) { pthread_setspecific(thread_key, &thread_key); }
