/* A future that is written in C runs no Python when it is awaited, started eagerly or freed. So those slots
 * of its class are pointed here. Each notes what happens, and calls what was there. */
#include "futures.h"

#include <string.h>

enum { PY_TP_INIT = 60, PY_AM_AWAIT = 77, PY_TP_FINALIZE = 80, METH_NOARGS = 4 };

static _Atomic bool found;
static uint8_t mutex;
static object *gathering_type, *self_name;

static object *(*is_done)(object *future, object *unused);
static object *(*plain_await)(object *future);
static int (*plain_init)(object *task, object *arguments, object *keywords);
static void (*plain_free_future)(object *future), (*plain_free_task)(object *task);

bool futures_done(object *watched) {
    object *answer = is_done(watched, NULL);
    bool done = answer == py._Py_TrueStruct;
    python_succeeded(answer);
    return done;
}

static void on_free_future(object *future) {
    if (python_logging) NOTE(NOTE_GONE, (uintptr_t)future);
    plain_free_future(future);
}

static void on_free_task(object *task) {
    plain_free_task(task);
    if (python_logging) NOTE(NOTE_GONE, (uintptr_t)task);
}

/* One that is still pending wakes the task itself, so only a gather's other children need telling. */
static object *on_await(object *future) {
    if (python_logging && futures_watch(future)) {
        if (futures_done(future))
            NOTE(NOTE_NEEDED, (uintptr_t)future, true);
        else if (python_type(future) == gathering_type)
            NOTE(NOTE_AWAITS, (uintptr_t)future, true);
    }
    return plain_await(future);
}

static int on_init(object *task, object *arguments, object *keywords) {
    bool eager = keywords && py.PyDict_GetItemString(keywords, "eager_start") == py._Py_TrueStruct;
    int failed = plain_init(task, arguments, keywords);
    if (eager && !failed && python_logging && futures_watch(task))
        NOTE(NOTE_EAGER, (uintptr_t)task, futures_done(task));
    return failed;
}

/* A subclass has its own copies of the slots. One that overrides __del__ is left alone. */
bool futures_watch(object *future) {
    struct type *type = BODY(type, python_type(future));
    if (LIKELY(type->finalize == on_free_task || type->finalize == on_free_future)) return true;
    if (type->finalize != plain_free_task && type->finalize != plain_free_future) return false;
    if (type->awaitable && type->awaitable->await == plain_await) type->awaitable->await = on_await;
    if (type->init == plain_init) type->init = on_init;
    type->finalize = type->finalize == plain_free_task ? on_free_task : on_free_future;
    return true;
}

static bool laid_out_as_expected(object *class) {
    if (!class || python_type(class) != py.PyType_Type) return false;
    const struct type *type = BODY(type, class);
    return type->finalize && py.PyType_GetSlot(class, PY_TP_FINALIZE) == type->finalize &&
           py.PyType_GetSlot(class, PY_TP_INIT) == type->init && py.PyType_GetSlot(class, PY_AM_AWAIT) &&
           py.PyType_GetSlot(class, PY_AM_AWAIT) == type->awaitable->await;
}

/* Borrowed. */
static object *member(const char *module_name, const char *name) {
    object *module = python_module(module_name), *names = module ? py.PyModule_GetDict(module) : NULL;
    return names ? py.PyDict_GetItemString(names, name) : NULL;
}

bool futures_found(void) {
    if (LIKELY(found)) return true;
    object *future = member("_asyncio", "Future"), *task = member("_asyncio", "Task");
    object *gathering = member("asyncio.tasks", "_GatheringFuture");
    if (!laid_out_as_expected(future) || !laid_out_as_expected(task)) return false;
    object *done = py.PyObject_GetAttrString(future, "done");
    object *name = py.PyUnicode_InternFromString("__self__");
    bool usable = done && name && python_type(done) == py.PyMethodDescr_Type &&
                  BODY(descriptor, done)->method->flags == METH_NOARGS;
    python_lock(&mutex);
    if (usable && !found) {
        is_done = (__typeof__(is_done))(void (*)(void))BODY(descriptor, done)->method->function;
        plain_await = BODY(type, future)->awaitable->await, plain_init = BODY(type, task)->init;
        plain_free_future = BODY(type, future)->finalize, plain_free_task = BODY(type, task)->finalize;
        gathering_type = gathering, self_name = name;
        found = true;
    }
    python_unlock(&mutex);
    python_succeeded(done);
    return found;
}

object *futures_task_of(object *callback) {
    object *task = NULL;
    if (python_type(callback) == py.PyCFunction_Type) {
        const struct builtin *builtin = BODY(builtin, callback);
        if (!strcmp(builtin->method->name, "task_wakeup")) py.Py_IncRef(task = builtin->bound);
    } else if (strstr(BODY(type, python_type(callback))->name, "TaskStepMethWrapper")) {
        task = py.PyObject_GetAttr(callback, self_name);
    }
    if (task && futures_watch(task)) return task;
    py.Py_DecRef(task);
    py.PyErr_Clear();
    return NULL;
}
