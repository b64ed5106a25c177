/* What wrappers need from the probe. Each set of them has a table of the functions that it stands in for.
 * docs/probe.md explains the design.
 *
 * When nothing records, a code is 0 and every call here does nothing. None changes errno. */
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER() __builtin_return_address(0)

/* The kinds of note that each library may use. Its reader in formats/spool/libraries has its name. */
enum first_note {
    NOTES_OF_MPI = 0,
    NOTES_OF_OPENMP = 32,
    NOTES_OF_WAITS = 64,
    NOTES_OF_HEAP = 96,
    NOTES_OF_TASKS = 128,
    NOTES_OF_ARGUMENTS = 160,
    NOTES_OF_NEEDS = 192,
    NOTES_OF_GIL = 224,
};
enum { NOTES_EACH = 32, MOST_NOTE_VALUES = 8 };
#define MOST_NOTE_WORDS (2 + NOTE_PIECES * MOST_NOTE_VALUES) /* In a ring, as arena.h lays them out. */

/* 0 when nothing records. When it changes, earlier codes are stale. */
EXPORT uint32_t timeloom_probe_recording(void);

/* One of the recorder's environment variables, as the process was given it, or "". */
EXPORT const char *timeloom_probe_setting(const char *name);

EXPORT void timeloom_probe_trust_libc(const void *base, const void *dynamic);

extern const char __ehdr_start[] __attribute__((visibility("hidden")));

/* Makes this library's calls of libc reach libc, whatever the program defines under those names. */
static inline void trust_libc(void) { timeloom_probe_trust_libc(__ehdr_start, _DYNAMIC); }

/* A region of a library such as "MPI". With an address in the program's code, its name gets that source
 * place. This hashes its texts and may take a lock, so callers keep the result. */
EXPORT uint32_t timeloom_probe_define(const char *library, const char *name, const void *place);

EXPORT void timeloom_probe_enter(uint32_t code);
/* The same, and gives the ticks of that moment. It reads the clock once, even for a call that is not logged.
 */
EXPORT uint64_t timeloom_probe_enter_timed(uint32_t code);
/* Also closes what is open above the call. */
EXPORT void timeloom_probe_leave(uint32_t code);
/* Enters at an earlier time, for a call that proves worth logging only once it has returned. This is slow. */
EXPORT void timeloom_probe_entered(uint32_t code, uint64_t ticks);

/* Lets another thread end this open call, and those above it, by passing the result to
 * timeloom_probe_leave_remotely. Until then events are slow. A code of 0 takes the call back. */
EXPORT uint64_t timeloom_probe_delegate_leave(uint32_t code);
EXPORT void timeloom_probe_leave_remotely(uint64_t handle, uint64_t ticks);
/* The ticks that the other thread gave, until this one's next event; or 0. */
EXPORT uint64_t timeloom_probe_delegated_end(void);

/* The thread's id in its own namespace, with no system call. */
EXPORT uint32_t timeloom_probe_tid(void);
/* `pid << 32 | tid`, as the recorder sees them. */
EXPORT uint64_t timeloom_probe_task(void);
/* In the arena, or NULL where no dependencies are logged. */
EXPORT struct pipes *timeloom_probe_pipes(void);
/* Changes a word of a loaded object, even in a page that is read-only. */
EXPORT bool timeloom_probe_overwrite(uintptr_t *word, uintptr_t value);

/* The clock of the events, and how many of its ticks pass in a time. */
EXPORT uint64_t timeloom_probe_ticks(void);
EXPORT uint64_t timeloom_probe_ticks_in(uint64_t nanoseconds);

/* Puts values among the thread's events, all or none. A summary has no events, and so no notes. */
EXPORT void timeloom_probe_note(uint32_t kind, const uint64_t *values, size_t count);
/* The same with the time of the thread's last event, or else `since`, so that timeloom_probe_entered can
 * still go back before now. This is slow. */
EXPORT void timeloom_probe_note_early(uint32_t kind, const uint64_t *values, size_t count, uint64_t since);

/* The id of the module that holds an address, or 0, and the address as that module counts. This is slow, and
 * its answer holds until the number of unloaded libraries changes. */
EXPORT uint32_t timeloom_probe_locate(const void *address, uint64_t *offset);
EXPORT uint64_t timeloom_probe_unloads(void);

/* Gives up the thread's ring, unless a call is open. A later event takes another. */
EXPORT void timeloom_probe_rest(void);

/* A function as the code at `caller` would have found it, where its library was loaded with RTLD_LOCAL.
 * One process can hold several copies of such a library. */
EXPORT void *timeloom_probe_find_local(const char *name, const void *caller);

#define NOTE(kind, ...)                                                                  \
    do {                                                                                 \
        const uint64_t values_[] = {__VA_ARGS__};                                        \
        _Static_assert(sizeof values_ <= MOST_NOTE_VALUES * sizeof *values_, "too many"); \
        timeloom_probe_note(kind, values_, sizeof values_ / sizeof *values_);            \
    } while (0)

/* The kernel's id of a thread is part of the id of its clock. It is 0 once the thread has ended. */
static inline uint32_t tid_while_running(pthread_t thread) {
    clockid_t clock;
    return !thread || pthread_getcpuclockid(thread, &clock) ? 0 : (uint32_t)(~clock >> 3);
}

/* A row of a library's table. */
struct wrapped {
    const char *library, *name;
    void *_Atomic real;
    _Atomic uint64_t defined; /* The recording in the high half, and the code in the low. */
};

/* The function that a wrapper stands in for, or NULL. It is inline because RTLD_NEXT goes by its caller. */
static inline void *wrapped_real(struct wrapped *function, const void *caller) {
    void *real = atomic_load_explicit(&function->real, memory_order_relaxed);
    if (__builtin_expect(!real, 0)) {
        real = dlsym(RTLD_NEXT, function->name);
        function->real = real = real ? real : timeloom_probe_find_local(function->name, caller);
    }
    return real;
}

static inline uint32_t wrapped_code_of(_Atomic uint64_t *defined, const char *library, const char *name) {
    uint64_t recording = timeloom_probe_recording(),
             known = atomic_load_explicit(defined, memory_order_relaxed);
    if (__builtin_expect(known >> 32 == recording, 1)) return (uint32_t)known;
    uint32_t code = timeloom_probe_define(library, name, NULL);
    if (code) *defined = recording << 32 | code;
    return code;
}

static inline uint32_t wrapped_code(struct wrapped *function) {
    return wrapped_code_of(&function->defined, function->library, function->name);
}
