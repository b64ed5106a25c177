/* asyncio's futures and tasks, as its C module makes them. */
#pragma once

#include "python.h"
#include "task_notes.h"

#pragma GCC visibility push(hidden)

/* Whether that module is there. The others need it. */
bool futures_found(void);
/* Whether this is such a future, whose end will be noted. Only then can its address stand for it. */
bool futures_watch(object *future);
bool futures_done(object *watched);
/* The watched task that a loop's callback would run, as a new reference; or NULL. */
object *futures_task_of(object *callback);

#pragma GCC visibility pop
