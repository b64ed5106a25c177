/* Notes that say what a thread needed of another. formats/spool/libraries/needs.py makes a dependency of
 * each, which ends at the time of the note. */
#pragma once

#include "wrapping.h"

/* In the order of Need in formats/model.py. The values are the other thread's id, the ticks at which it gave
 * what was needed, and those since which this one had been idle, or 0. */
enum need {
    NEED_START = NOTES_OF_NEEDS,
    NEED_END,
    /* Its note is an early one. The id is as the recorder sees it, and two more values follow: the id
     * of the other's process, and the ticks of the end. */
    NEED_DATA,
    NEED_SIGNAL,
};

/* A shorter wait is taken for work. Without one, a need is left out if it is this close to the last. */
enum { SHORTEST_NEED_NS = 10000, NEED_SLACK_NS = 50000 };
