/* `record --heap`. The process only finds stacks; formats/spool/libraries/heap.py keeps the books.
 * Nothing here takes a lock of its own or calls malloc, so a fork or a signal can come at any point. */
#pragma once

#include <stdbool.h>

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
};
enum { OWN_MALLOC, OWN_NEW, NO_TABLES };

/* Places and stacks share one range of ids. These three are stacks, and the last is a place too. */
enum { ID_BITS = 23, ROOT = 0, TRUNCATED_ROOT = 1, TABLE_FULL = 2, FIRST_ID = 3 };

/* stacks.c */
bool stacks_prepare(void);
void stacks_begin(void);
/* Gives up the thread's memory. Another stack takes it again. */
void stacks_rest(void);
uint32_t stack_above(const uintptr_t *frame, uintptr_t caller);
