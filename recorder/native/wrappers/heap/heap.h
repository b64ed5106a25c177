/* `record --heap`. The process only finds stacks; formats/spool/libraries/heap.py keeps the books.
 * Nothing here takes a lock of its own or calls malloc, so a fork or a signal can come at any point. */
#pragma once

#include <stdbool.h>

#include "../../cpython/cpython.h"
#include "../../probe/wrapping.h"
#include "../../unwind/steps.h"

#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

enum {
    NOTE_ALLOCATED = NOTES_OF_HEAP, /* address, size << ID_BITS | stack, and the size's high bits if any */
    NOTE_FREED,                     /* address */
    NOTE_KEPT,                      /* address: the thread's last NOTE_FREED was a realloc that failed */
    NOTE_STARTED,                   /* whether by a fork. Earlier ids of this process are void. */
    NOTE_PLACE,                     /* id, module, address in the module */
    NOTE_STACK,                     /* id, the caller's stack, place */
    NOTE_UNSEEN,                    /* one of the reasons below */
    NOTE_CODE,                      /* id, a position in a cpython_record, and its words from there */
    NOTE_PYTHON_PLACE,              /* id, code, instruction */
};
enum { OWN_MALLOC, OWN_NEW, NO_TABLES };

/* Places, codes and stacks share one range of ids. These three are stacks, and the last is a place too. */
enum { ID_BITS = 23, ROOT = 0, TRUNCATED_ROOT = 1, TABLE_FULL = 2, FIRST_ID = 3 };

enum { DEEPEST = 512, KNOWN_CODES = 2048 };

struct python_scratch {
    struct cpython_frame frames[DEEPEST];
    struct known_code {
        uint64_t key;
        uint32_t id;
    } codes[KNOWN_CODES];
    struct cpython_function function;
    uint64_t record[CPYTHON_RECORD_WORDS];
};

/* python.c */
extern uint32_t python_module; /* The interpreter's, or 0 if there is none that can be read. */
extern bool python_is_embedded;
void python_prepare(void);
/* Fills in the frames that show, each with the id of its `code`, and returns how many. Ids last while
 * `beginnings` is the same. */
size_t python_frames(struct python_scratch *scratch, uint32_t beginnings, bool *truncated);

/* stacks.c */
uint32_t code_id(uint64_t hash, bool *is_new);
bool stacks_prepare(void);
void stacks_begin(void);
/* Gives up the thread's memory. Another stack takes it again. */
void stacks_rest(void);
uint32_t stack_above(const uintptr_t *frame, uintptr_t caller);
