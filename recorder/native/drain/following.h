/* For a flight recorder, the drain follows each thread's open calls and each process's tasks. A new segment
 * begins with them, and a trigger needs to know how long each call took. */
#pragma once

#include "blocks.h"
#include "../flight/lasting.h"
#include "../probe/wrapping.h"

/* A mark, a counter's value or a note, as the codes of its words. */
struct instant {
    uint32_t length, codes[MOST_NOTE_WORDS];
};

struct frame {
    uint64_t ticks;
    uint32_t code, serial;
};

/* A note that belongs to the call at `depth`, for as long as that has this serial. */
struct frame_note {
    uint32_t depth, serial, place;
    struct instant note;
};

struct open_calls {
    struct frame *frames; /* The first stands for no call. */
    struct frame_note *notes;
    size_t depth, capacity, note_count, note_capacity;
    uint64_t epoch;
    uint32_t serial, due;
    struct instant begun; /* Until it has the length that is due. */
};

/* What recorder/drain.py reads from the pipe of triggers. */
struct slow_call {
    uint64_t definition, end, duration; /* In ns. */
};

struct triggers {
    int pipe;
    uint64_t shortest;         /* In ns, of all thresholds. */
    int64_t shortest_ticks;
    struct clock_body clock;   /* Of this pass. */
    double ticks_per_ns;
    _Atomic uint64_t unsent;   /* Calls that were over their threshold while the pipe was full. */
    /* In ns, by definition. Until the recorder has set a threshold, only a new longest call is sent. */
    _Atomic uint64_t thresholds[MAX_DEFINITIONS];
    uint64_t longest[MAX_DEFINITIONS];
};

struct followed {
    struct lasting tasks;
    struct triggers triggers;
};

/* Whose words these are. */
struct origin {
    uint64_t stream;
    uint32_t pid, slot;
};

/* The value of a fact among `tasks`: one or more notes. */
struct task_notes {
    struct origin origin;
    uint64_t ticks;
    uint32_t codes[];
};

/* False if memory ran out, after which nothing is known to be open. */
bool follow_words(struct followed *followed, struct open_calls *calls, struct origin origin,
                  const uint64_t *words, size_t length);

/* Leaves only the notes of calls that are still open. */
void open_calls_tidy(struct open_calls *calls);
void open_calls_free(struct open_calls *calls);
