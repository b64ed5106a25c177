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
