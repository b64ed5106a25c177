/* The life of a recorded process: finding the arena, forks, and the ends of threads and of the whole. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "environment.h"
#include "linking.h"
#include "named.h"

enum { MOST_EARLY_CALLS = 128 };

static struct process unattached = {.generation = STALE - 1};
static _Atomic uint64_t generations;
static pthread_key_t thread_key;

struct arena *arena, *whole_arena;
struct process *process = &unattached;
_Atomic bool switched_off;
_Atomic uint32_t recordings;
_Atomic uint64_t unloads;
int64_t clock_shift;

static bool started;
static size_t early_count;
static uintptr_t early_calls[MOST_EARLY_CALLS];

/* The loader runs ifunc resolvers, and the program's preinit functions, before libc can be called and perhaps
 * before the probe is relocated. Setting `environ` is the first thing that libc does. */
bool process_has_started(void) {
    static void *volatile relocated = (void *)&relocated;
    if (LIKELY(started)) return true;
    if (relocated != &relocated || !environ) return false;
    linked_trust_libc();
    return started = true;
}

void process_note_early_call(uintptr_t function) {
    if (early_count < MOST_EARLY_CALLS) early_calls[early_count] = function;
    early_count++;
}

/* They are counted, but neither timed nor nested. */
static void log_early_calls(void) {
    struct section section;
    uintptr_t sp = STACK_POINTER();
    bool open = section_open(&section, sp);
    for (size_t index = 0; open && index < early_count && index < MOST_EARLY_CALLS; index++) {
        uint32_t code = define_function(early_calls[index]) << KIND_BITS;
        calls_enter_named(code, sp, NOW);
        calls_leave_named(code, NOW);
    }
    section_close(&section);
    if (early_count > MOST_EARLY_CALLS) count(COUNT_LOST_AT_START, early_count - MOST_EARLY_CALLS);
}

/* This gives the thread no slot, so the child of a vfork may call it. */
void process_note_unseen(enum unseen reason, const char *name) {
    if (!recording_number()) return;
    struct description unseen = {{.kind = DEFINE_UNSEEN, .address = reason}, {name}};
    bool noted = false;
    if (!self.busy) {
        struct section section;
        section_hold(&section, STACK_POINTER());
        noted = view_whole_arena() && define(&unseen, QUOTA_PATTERNS) != UNDEFINED;
        section_close(&section);
    }
    if (!noted) count(COUNT_UNFOLLOWED, 1);
}

void process_close_fast_paths(void) { process->generation = ++generations; }

void process_switch_off(void) {
    switched_off = true;
    process_close_fast_paths();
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

static void notice_fork(void) {
    process->pid = (uint32_t)getpid();
    if (arena && !arena->use_tsc) {
        int error = errno;
        clock_shift = arena->clock_offset - namespace_offset();
        errno = error;
    }
    process_close_fast_paths();
}

/* The child's inherited calls start now, and not at its first hook. */
static void after_fork(void) {
    notice_fork();
    uintptr_t sp = STACK_POINTER();
    if (self.top != self.calls && !section_interrupted(sp)) section_catch_up(sp);
}

static void after_thread(void *unused) {
    (void)unused;
    thread_retire();
}

static bool watch_process(void) {
    if (process != &unattached) return true;
    struct process *wiped = allocate(SMALL_BYTES + sizeof *wiped) /* A page of its own. */;
    if (!wiped || pthread_key_create(&thread_key, after_thread)) return false;
    madvise(wiped, sizeof *wiped, MADV_WIPEONFORK); /* For the forks that run no handlers. */
    process = wiped;
    pthread_atfork(NULL, NULL, after_fork);
    return true;
}

/* An earlier arena stays mapped, since threads let go of their slots in it only at their next event. */
static bool attach_to(const char *address) {
    struct arena *shared = map_arena(address);
    if (shared) arena = shared;
    if (!shared || !watch_process()) {
        if (shared) count(COUNT_LOST_THREADS, 1);
        switched_off = true;
        return false;
    }
    unloads++; /* The ids of functions and modules were the earlier arena's. */
    recordings++;
    notice_fork();
    count(COUNT_PROCESSES, 1);
    switched_off = false;
    return true;
}

static void attach(void) {
    environment_read();
    attach_to(environment_setting(SET_ARENA));
}

bool process_ready(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!process_has_started()) return false;
    pthread_once(&once, attach);
    if (!process->pid) notice_fork();
    return !switched_off;
}

/* For a process that records itself. Returns 0, or EBUSY if it is being recorded already. */
EXPORT int timeloom_probe_attach(const char *address) {
    if (process_ready() && !arena->closed && robust_held(&arena->draining)) return EBUSY;
    return attach_to(address) ? 0 : EACCES;
}

EXPORT void timeloom_probe_detach(void) {
    thread_farewell(true);
    process_switch_off();
}

void process_watch_thread(void) { pthread_setspecific(thread_key, &self); }

/* Attach before the program can drop its privileges or clear its environment. The constructor of an
 * instrumented library may run earlier still, and then its first hook has done so. */
__attribute__((constructor(101))) static void at_start(void) {
    linked_trust_libc();
    started = true;
    int error = errno;
    self.busy = busy_mark(STACK_POINTER());
    self.in_section = true;
    bool ready = process_ready();
    self.in_section = false;
    self.busy = 0;
    if (ready && early_count) log_early_calls();
    if (ready && linked_symbol(linked_of(_r_debug.r_map), "__cyg_profile_func_enter"))
        process_note_unseen(UNSEEN_OWN_HOOKS, program_invocation_name);
    errno = error;
}

__attribute__((destructor)) static void at_exit(void) {
    if (loading_bound_deeply) loading_note_bypasses();
    thread_farewell(false);
}
