/* Notes what an asyncio loop runs and why, from the starts and ends of a few of the library's functions.
 * Those are heard of even if they are filtered out or only counted. Nothing here changes an object. */
#include <string.h>
#include <time.h>

#include "../probe/arguments.h"
#include "futures.h"

_Static_assert(NOTE_GONE - NOTES_OF_TASKS < NOTE_TASK_ARGUMENT - NOTES_OF_ARGUMENTS, "one reader takes both");

/* Takes the call's frame, and at its end what it returns. That is NULL if it raises. */
typedef void observer(uint64_t frame, object *result);

static object *_Atomic callback_name, *_Atomic when_name, *_Atomic children_name;
static _Thread_local object *running_task __attribute__((tls_model("initial-exec")));

/* A borrowed reference to a parameter, or NULL. Reading f_locals would keep all variables alive. */
static object *parameter(uint64_t frame, size_t index) {
    uint64_t slot = frame + python_layout.at.frame_locals + 8 * index;
    object *value = (object *)cpython_reference(&python_layout, slot);
    return value && python_type(value) == py.PyCell_Type ? BODY(closure_cell, value)->content : value;
}

static uintptr_t address(uint64_t frame, size_t index) { return (uintptr_t)parameter(frame, index); }

/* A new reference, or NULL. No __getattr__ of a subclass is asked. */
static object *field(object *owner, object *_Atomic *name, const char *text) {
    if (UNLIKELY(!*name)) *name = py.PyUnicode_InternFromString(text);
    object *value = *name ? py.PyObject_GenericGetAttr(owner, *name) : NULL;
    if (!value) py.PyErr_Clear();
    return value;
}

#define OBSERVER(name) \
    static void name(__attribute__((unused)) uint64_t frame, __attribute__((unused)) object *result)

OBSERVER(scheduled) { NOTE(NOTE_SCHEDULED, address(frame, 0), BY_CODE); }
OBSERVER(polled) { NOTE(NOTE_SCHEDULED, address(frame, 1), BY_SELECTOR); }
OBSERVER(submitted) { NOTE(NOTE_SCHEDULED, address(frame, 0), BY_SUBMITTING); }
OBSERVER(taken_up) { NOTE(NOTE_TAKEN_UP, address(frame, 0)); }
OBSERVER(exits) { NOTE(NOTE_SCHEDULED, 0, BY_SUBMITTING); }

OBSERVER(dismissed) {
    object *executor = parameter(frame, 0);
    if (executor && python_type(executor) == py._PyWeakref_RefType)
        NOTE(NOTE_TAKEN_UP, (uintptr_t)BODY(weak_reference, executor)->target, true);
}

/* One more than the ns since a timer's deadline, or 0 for another handle. */
static uint64_t lateness(object *handle) {
    if (strcmp(BODY(type, python_type(handle))->name, "TimerHandle")) return 0;
    object *when = field(handle, &when_name, "_when"), *type = when ? python_type(when) : NULL;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double late = 0;
    if (type == py.PyFloat_Type || type == py.PyLong_Type)
        late = ((double)now.tv_sec - py.PyFloat_AsDouble(when)) * 1e9 + (double)now.tv_nsec;
    python_succeeded(when);
    py.PyErr_Clear();
    return 1 + (late > 0 ? (uint64_t)(late < 1e18 ? late : 1e18) : 0);
}

/* The handle holds the task too, so ours is not the last reference unless loops are nested. */
void python_asyncio_end_callback(void) {
    object *task = running_task;
    running_task = NULL;
    if (!task) return;
    NOTE(NOTE_RAN, (uintptr_t)task, futures_done(task));
    py.Py_DecRef(task);
}

OBSERVER(runs) {
    object *handle = parameter(frame, 0);
    python_asyncio_end_callback();
    object *callback = handle ? field(handle, &callback_name, "_callback") : NULL;
    if (!callback) return;
    running_task = futures_task_of(callback);
    NOTE(NOTE_RUNS, (uintptr_t)handle, (uintptr_t)running_task, lateness(handle));
    py.Py_DecRef(callback);
}

OBSERVER(ran) {
    if (running_task)
        python_asyncio_end_callback();
    else
        NOTE(NOTE_RAN, 0);
}

static void note_settled(object *future) {
    if (future && futures_watch(future)) NOTE(NOTE_SETTLED, (uintptr_t)future);
}

OBSERVER(child_settled) { note_settled(parameter(frame, 0)); }
OBSERVER(copy_settled) { note_settled(parameter(frame, 1)); }

OBSERVER(gathered) {
    object *children = result && futures_watch(result) ? field(result, &children_name, "_children") : NULL;
    intptr_t count = children && python_type(children) == py.PyList_Type ? py.PyList_Size(children) : 0;
    for (intptr_t index = 0; index < count; index++) {
        object *child = py.PyList_GetItem(children, index);
        if (child && futures_watch(child)) NOTE(NOTE_GATHERS, (uintptr_t)result, (uintptr_t)child);
    }
    py.Py_DecRef(children);
}

/* Of several that were done when the first would have sufficed, or when time ran out, none was needed. */
OBSERVER(waited) {
    if (!result || python_type(result) != py.PyTuple_Type || py.PyTuple_Size(result) != 2) return;
    object *done = py.PyTuple_GetItem(result, 0), *pending = py.PyTuple_GetItem(result, 1);
    if (python_type(done) != py.PySet_Type || python_type(pending) != py.PySet_Type) return;
    char until[TEXT_BYTES];
    python_text(parameter(frame, 2), until);
    if (strcmp(until, "FIRST_COMPLETED") ? py.PySet_Size(pending) : py.PySet_Size(done) != 1) return;
    object *each = py.PyObject_GetIter(done);
    for (object *child; each && (child = py.PyIter_Next(each)); py.Py_DecRef(child))
        if (futures_watch(child)) NOTE(NOTE_NEEDED, (uintptr_t)child);
    python_succeeded(each);
}

/* Task groups and queues are not watched, so an address is cleared when it is used again. */
OBSERVER(made) { NOTE(NOTE_GONE, address(frame, 0)); }
OBSERVER(joins) { NOTE(NOTE_AWAITS, address(frame, 0)); }
OBSERVER(task_done) { if (result) NOTE(NOTE_SHARES, address(frame, 0)); }
OBSERVER(put) { if (result) NOTE(NOTE_PASSED, address(frame, 0), address(frame, 1)); }
OBSERVER(got) { if (result) NOTE(NOTE_PASSED, address(frame, 0), (uintptr_t)result, true); }
OBSERVER(joined) { if (result) NOTE(NOTE_JOINED, address(frame, 0)); }
OBSERVER(left_group) { NOTE(NOTE_JOINED, address(frame, 0)); }

OBSERVER(spawned) {
    if (result && futures_watch(result)) NOTE(NOTE_SHARES, address(frame, 0), (uintptr_t)result);
}

static const char EXECUTORS[] = "concurrent.futures.thread"; /* They need no asyncio. */

static const struct {
    const char *module, *name;
    observer *at_start, *at_end;
} ROLES[] = {
    {"asyncio.events", "Handle.__init__", scheduled, NULL},
    {"asyncio.events", "Handle._run", runs, ran},
    {"asyncio.base_events", "BaseEventLoop._add_callback", polled, NULL},
    {"asyncio.futures", "_copy_future_state", copy_settled, NULL},
    {"asyncio.tasks", "gather", NULL, gathered},
    {"asyncio.tasks", "gather.<locals>._done_callback", child_settled, NULL},
    {"asyncio.tasks", "_wait", NULL, waited},
    {"asyncio.tasks", "_wait.<locals>._on_completion", child_settled, NULL},
    {"asyncio.taskgroups", "TaskGroup.__init__", made, NULL},
    {"asyncio.taskgroups", "TaskGroup.create_task", NULL, spawned},
    {"asyncio.taskgroups", "TaskGroup.__aexit__", joins, left_group},
    {"asyncio.queues", "Queue.__init__", made, NULL},
    {"asyncio.queues", "Queue.put_nowait", NULL, put},
    {"asyncio.queues", "Queue.get_nowait", NULL, got},
    {"asyncio.queues", "Queue.task_done", NULL, task_done},
    {"asyncio.queues", "Queue.join", joins, joined},
    {EXECUTORS, "_WorkItem.__init__", submitted, NULL},
    {EXECUTORS, "_WorkItem.run", taken_up, NULL},
    {EXECUTORS, "ThreadPoolExecutor.shutdown", submitted, NULL},
    {EXECUTORS, "_python_exit", exits, NULL},
    {EXECUTORS, "_worker", NULL, dismissed},
};
_Static_assert(sizeof ROLES / sizeof *ROLES <= CODE_ROLE / CODE_FIRST_ROLE, "a role must fit in the flags");

uint16_t python_asyncio_role(const char *name, const char *module) {
    for (size_t index = 0; index < sizeof ROLES / sizeof *ROLES; index++)
        if (!strcmp(module, ROLES[index].module) && !strcmp(name, ROLES[index].name))
            return (uint16_t)((index + 1) * CODE_FIRST_ROLE);
    return 0;
}

void python_asyncio_observe(object *code, code_facts facts, bool starts, object *result) {
    size_t index = (facts.flags & CODE_ROLE) / CODE_FIRST_ROLE - 1;
    observer *observe = starts ? ROLES[index].at_start : ROLES[index].at_end;
    if (!observe || !(ROLES[index].module == EXECUTORS || futures_found())) return;
    uint64_t frame = python_running(code);
    if (frame) observe(frame, result);
}
