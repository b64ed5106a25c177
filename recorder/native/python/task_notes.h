/* The notes about suspended calls. formats/spool/libraries/tasks.py turns them into lanes, and a flight
 * recorder's drain tells those of living tasks again in each segment. */
#pragma once

#include "../probe/wrapping.h"

enum task_note {
    /* At a call's first suspension: its id, code, start, and the id of a callee that has just begun too. The
     * code has INHERIT if the call is counted elsewhere. */
    NOTE_BEGAN = NOTES_OF_TASKS,
    NOTE_MOVED,     /* The same for one that goes on at once, under another caller. It has no callee. */
    NOTE_ADOPTED,   /* The id of a call that began earlier, and of such a callee. */
    NOTE_SUSPENDED, /* The id of a task's outermost call that ran. */
    NOTE_RESUMED,   /* The same. */
    NOTE_ENDED,     /* An id, and a step_kind. */
    NOTE_DROPPED,   /* The id of a call that will never be resumed. */
};

/* The notes about asyncio, which formats/spool/libraries/event_loops.py reads. Objects go by address. */
enum loop_note {
    /* A loop's handle, a work item, an executor that shuts down or 0 for all of them; and a scheduling. */
    NOTE_SCHEDULED = NOTE_DROPPED + 1,
    NOTE_TAKEN_UP, /* A work item; or an executor whose worker ends, and true. */
    NOTE_RUNS,     /* A handle; its task, or 0; and for a timer, one more than the ns since its deadline. */
    NOTE_RAN,      /* That task, and whether it is done. */
    NOTE_EAGER,    /* A task that has taken its first step within its creator's, and whether it is done. */
    NOTE_SETTLED,  /* A future that is done, by the cause of this callback if none is known. */
    NOTE_GATHERS,  /* The future of a gather, and a child. */
    NOTE_AWAITS,   /* A task group or a queue that is to be joined; or a pending gather, and true. */
    NOTE_NEEDED,   /* A future that is done, and whether the task had it without being suspended. */
    NOTE_SHARES,   /* A task group and its new task, or a queue whose task_done was called. */
    NOTE_JOINED,   /* A task group or a queue. */
    NOTE_PASSED,   /* A queue, an item, and whether that was taken out rather than put in. */
    NOTE_GONE,     /* An address that no longer stands for what it did. */
};

enum scheduling { BY_CODE, BY_SELECTOR, BY_SUBMITTING };
