/* Two front ends, gomp.c and ompt.c, report to one model of a thread. docs/openmp.md explains it. */
#pragma once

#include <stdbool.h>

#include "../../probe/wrapping.h"

/* formats/spool/libraries/openmp.py reads these. */
enum note {
    NOTE_LEFT = NOTES_OF_OPENMP,
    NOTE_PAUSED,
    NOTE_ARRIVED,
    NOTE_OTHER_TOOL,
    NOTE_UNLOGGED,
    NOTE_NEW_STACK, /* its number on this thread, and whether it is truncated */
    NOTE_FRAME,     /* that number, module, address in the module. The outermost comes first. */
    NOTE_FORKED,    /* that number, and how many teams the thread is in */
    NOTE_JOINED,    /* the tid that forks this worker's teams from now on, and how many teams that is in */
};

enum construct { PARALLEL, BARRIER, IMPLICIT_BARRIER, FOR, SECTIONS, TASK, TASKWAIT, TASKGROUP, CRITICAL };

struct range {
    uintptr_t start, end;
};

/* A loaded object, and the runtime that its calls would reach without us. */
struct module {
    struct range range;
    const struct runtime *runtime;
};

/* One run of a parallel region. */
struct team {
    void *first_word; /* GOMP_parallel_reductions reads it from what it takes for the program's data. */
    uint64_t id;      /* Unique in the process. */
    uint64_t forker;  /* From note_fork, or 0. */
    const void *place;
    uint32_t code, closing_code; /* Where they go by an operator of PyTorch, and not by `place`. */
    struct handles *handles; /* The primary's. */
    /* The rest is for libgomp alone. */
    void (*body)(void *);
    void *data;
    struct module module;
};

/* A thread's part in a team. It has a copy of the team, which it can outlive. */
struct share {
    struct team team;
    uint64_t barriers, idle_since;
    uint32_t size, code, work, barrier, tasks;
    bool primary, closing;
    bool delegated; /* A worker never sees the closing barrier end, so the primary ends its regions. */
};

enum { RECENT_MODULES = 4 };
struct recent_modules {
    struct module modules[RECENT_MODULES];
    uint32_t count, unloaded;
};

#define LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

static inline bool holds(struct range range, const void *address) {
    return (uintptr_t)address >= range.start && (uintptr_t)address < range.end;
}

/* modules.c */
extern _Atomic uint32_t objects_unloaded;
void notice_unloads(void);
struct range range_of(const void *address);
const void *binding_of(const void *address, const char *prefix, bool *imports);

/* forks.c */
uint64_t note_fork(unsigned depth);
void note_join(uint64_t forker);
void forks_rest(void); /* Gives up the thread's memory. */

/* TIMELOOM_OPENMP, as timeloom/workflows/record/command.py sets it. */
enum logging { LOGS_NOTHING = 1, LOGS_REGIONS, LOGS_STACKS };
enum logging openmp_logging(void);

/* shares.c. A NULL team, or one nested too deeply, is not logged. */
struct recent_modules *recent_modules(void); /* The thread's, or NULL. */
uint32_t region_at(enum construct construct, const void *place);
const void *call_site(const void *return_address, struct range runtime);
struct team *team_open(const void *place, bool has_workers);
struct share *share_current(void);
void share_begin(const struct team *team, uint32_t size, bool primary);
void share_end(void);
void work_begin(enum construct construct, const void *place);
void work_end(void);
void barrier_begin(enum construct construct, const void *place);
void barrier_begin_closing(void);
void barrier_end(void);
void task_begin(uint32_t code, bool resumed);
void task_end(uint32_t code);
