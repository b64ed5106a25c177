/* The arguments of calls and marks, as notes. formats/spool/arguments.py reads them.
 *
 * An argument is one note, and as many more of the next kind as its name and text need. They depend on no
 * other note. The first value of each is its owner, which is 0 where the kind says no more:
 *
 *     first note:  owner, type | cut | name's bytes | text's bytes, number, 5 values of bytes
 *     later notes: owner, 7 values of bytes
 *
 * The bytes are the name and then the text, seven in a value from the lowest up. */
#pragma once

#include <stdbool.h>

#include "wrapping.h"

enum argument_note {
    /* Of the thread's innermost open logged call. A new segment must replay these after its enter. */
    NOTE_ARGUMENT = NOTES_OF_ARGUMENTS,
    NOTE_RESULT = NOTES_OF_ARGUMENTS + 16, /* Of the same call, just before its leave. */
    NOTE_OF_MARK = NOTES_OF_ARGUMENTS + 18, /* Of the thread's next mark. The owner is that mark's code. */
    /* Of a call on a task's lane. The owner is its id from python/suspended.h. These follow the call's
     * NOTE_BEGAN or NOTE_MOVED at once, and a new segment must replay them, +20 and +21, after that note. */
    NOTE_TASK_ARGUMENT = NOTES_OF_ARGUMENTS + 20,
    NOTE_TASK_RESULT = NOTES_OF_ARGUMENTS + 22, /* Just before its NOTE_ENDED. */
};

/* timeloom.h has these numbers too, so they only grow. */
enum argument_type {
    ARGUMENT_NONE,
    ARGUMENT_BOOL,
    ARGUMENT_SIGNED,
    ARGUMENT_UNSIGNED,
    ARGUMENT_DOUBLE, /* Its number is its bits. */
    ARGUMENT_POINTER,
    ARGUMENT_TEXT,  /* Any bytes. What is not UTF-8 is shown escaped. */
    ARGUMENT_FLOAT, /* The 32 bits of one. */
};

enum { LONGEST_ARGUMENT_NAME = 64, LONGEST_ARGUMENT_TEXT = 256 }; /* In bytes. Longer ones are cut. */
enum { ARGUMENT_CUT = 8, NAME_LENGTH_SHIFT = 4, TEXT_LENGTH_SHIFT = 12 };
enum { BYTES_A_VALUE = 7, FIRST_NOTE_BYTES = 5 * BYTES_A_VALUE, LATER_NOTE_BYTES = 7 * BYTES_A_VALUE };

/* No parameter can have this name. */
#define RESULT_NAME "return"

struct argument {
    const char *name; /* It ends at a zero. */
    enum argument_type type;
    uint64_t number; /* Of a text, its length. At most LONGEST_ARGUMENT_TEXT + 1 of its bytes are read. */
    const char *text;
};

#pragma GCC visibility push(hidden)

/* Whether the thread's innermost open call has this code and is logged. If not, its arguments must be left
 * out, or they would go to its caller. */
bool arguments_wanted(uint32_t code);

/* Like any note, this is safe in a signal handler and keeps errno. The text must be readable. As in:
 *
 *     arguments_log(NOTE_ARGUMENT, 0, &(struct argument){"n", ARGUMENT_SIGNED, n, NULL});
 *     arguments_log(NOTE_RESULT, 0, &(struct argument){RESULT_NAME, ARGUMENT_TEXT, length, text}); */
void arguments_log(enum argument_note kind, uint32_t owner, const struct argument *argument);

#pragma GCC visibility pop
