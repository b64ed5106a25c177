/* Two front ends, gomp.c and ompt.c, report to one model of a thread. docs/openmp.md explains it. */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "../../probe/needs.h"

#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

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
    uint64_t id;      /* Unique in the process, and the ticks of its fork. */
    uint32_t primary; /* A tid. */
    uint64_t forker;  /* From note_fork, or 0. */
    const void *place;
    uint32_t code, closing_code; /* Where they go by an operator of PyTorch, and not by `place`. */
    struct handles *handles; /* The primary's. */
    /* The rest is for libgomp alone. */
    void (*body)(void *);
    void *data;
    struct module module;
};

enum { MOST_DEPENDS = 12 };
enum { DEPEND_IN = 1, DEPEND_OUT, DEPEND_MUTEX = 4 }; /* Both runtimes use these numbers. */

/* Where a task came from. Its keys are those of ordering.c. It may be cut short after the last in use. */
struct origin {
    uint64_t created, parent, group;
    uint32_t creator, depend_count;
    uint64_t depends[MOST_DEPENDS];
};

/* A task that has begun. */
struct task {
    const struct origin *origin; /* NULL if it is unknown, or the task was run at once. */
    struct task *below;          /* On its thread's stack. */
    uint64_t id, outer_group;
    uint64_t idle; /* While it waits for others, since when its thread has had none to run. Else 0. */
    uint32_t code, groups;
    bool started;
};

/* A thread's part in a team. It has a copy of the team, which it can outlive. */
struct share {
    struct team team;
    struct task implicit, *running;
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

/* What the other files keep for a thread. */
struct belongings {
    struct recent_modules recent;
    struct noted *noted;         /* forks.c */
    struct copying *copying;     /* tasks.c */
    struct record *free_records; /* ompt.c, as are the next two. */
    uint64_t asked;
    uint32_t critical;
};

#define LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

static inline bool holds(struct range range, const void *address) {
    return (uintptr_t)address >= range.start && (uintptr_t)address < range.end;
}

static inline bool is_wait(uint64_t since, uint64_t until) {
    return since && (int64_t)(until - since) >= (int64_t)timeloom_probe_ticks_in(SHORTEST_NEED_NS);
}

/* modules.c */
struct object {
    const void *address;
    struct range range;
    uintptr_t base;
    const ElfW(Dyn) *dynamic;
};
struct object object_at(const void *address);
extern _Atomic uint32_t objects_unloaded;
void notice_unloads(void);
struct range range_of(const void *address);
const void *binding_of(const void *address, const char *prefix, bool *imports);

/* forks.c */
uint64_t note_fork(unsigned depth);
void note_join(uint64_t forker);
void forks_rest(struct belongings *own); /* Gives up the thread's memory. */

/* ompt.c */
void records_rest(struct belongings *own);

/* ordering.c. The first is false where no other thread could run the task. */
bool origin_begin(struct origin *origin);
void origin_depend(struct origin *origin, const void *address, uintptr_t kind);
void ordering_begin(struct task *task, uint64_t idle);
void ordering_end(const struct origin *origin);
void group_begin(void);
void group_end(void);
void tasks_wait_begin(uint32_t code);
/* With `only`, the wait was just for what a task with those dependences would follow. */
void tasks_wait_end(uint32_t code, enum construct construct, const struct origin *only);

/* exclusion.c */
void exclusion_taken(uintptr_t lock, uint64_t since);
void exclusion_released(uintptr_t lock);

/* TIMELOOM_OPENMP, as timeloom/workflows/record/command.py sets it. */
enum logging { LOGS_NOTHING = 1, LOGS_REGIONS, LOGS_STACKS };
enum logging openmp_logging(void);

/* shares.c. A NULL team, or one nested too deeply, is not logged. */
struct belongings *belongings(void); /* The thread's, or NULL. */
uint32_t next_serial(void);          /* For a thread in a team. */
void note_need(enum need need, uint32_t tid, uint64_t given, uint64_t idle);
uint32_t region_at(enum construct construct, const void *place);
const void *call_site(const void *return_address, struct range runtime);
struct team *team_open(const void *place, bool has_workers);
struct share *share_current(void);
void share_begin(const struct team *team, uint32_t size, bool primary);
void share_end(void);
void member_end(void);
void work_begin(enum construct construct, const void *place);
void work_end(void);
void barrier_begin(enum construct construct, const void *place);
void barrier_begin_closing(void);
void barrier_end(void);
void task_begin(struct task *task);
void task_end(struct task *task, bool finished);
