/* Counts what is put into a queue and what is taken out, so that a take which did not wait can still be tied
 * to its put. A queue is a watched semaphore, or a watched condition with its mutex. */
#pragma once

#include <semaphore.h>

#include "own.h"

#pragma GCC visibility push(hidden)

void queues_start(void);
void queue_signalled(struct watch *watch, bool of_semaphore);
void queue_decremented(struct watch *watch, sem_t *semaphore, bool waited);

/* The thread has the mutex at each of these: before it waits, after a signal, and after it has locked it. */
void queue_emptied(struct watch *condition, const void *mutex);
void queue_woken(struct watch *condition);
void queue_locked(const void *mutex);

#pragma GCC visibility pop
