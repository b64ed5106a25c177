/* Starting and stopping the logging of Python's calls.
 *
 * An audit hook can be added before the interpreter is initialised, and is called with the GIL once it is.
 * That needs no file on Python's path, so it works with -I, -S and -E, and beside any sitecustomize. */
#include "python.h"

#include <string.h>

#include "../probe/environment.h"

#define NOT_LOGGED "[Python's calls are not logged]"

/* Every CPython has it, so it tells a release that python_api_find refuses from another program. */
extern int Py_IsInitialized(void) __attribute__((weak, visibility("default")));

bool python_logging, python_logs_builtins;

static bool hooked, awaiting_interpreter;

/* Python allocates a hook's entry at once and frees it at exit. In between, -X dev or PYTHONMALLOC may
 * change the allocator to one that aborts on memory that is not its own. So the entry is kept from it. */
static struct allocator raw;
static void *hook_entry;

static void *note_entry(void *context, size_t size) { return hook_entry = raw.malloc(context, size); }

static void spare_entry(void *context, void *memory) {
    if (memory != hook_entry) raw.free(context, memory);
}

static void guard_entry(void) {
    py.PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw);
    struct allocator guarded = raw;
    guarded.free = spare_entry;
    py.PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &guarded);
}

static void name_interpreter(void) {
    struct section section;
    section_hold(&section, STACK_POINTER());
    bool viewed = view_whole_arena();
    section_close(&section);
    if (!viewed || arena->has_interpreter) return;
    char path[TEXT_BYTES];
    python_text(py.PySys_GetObject("executable"), path);
    if (*path && !atomic_exchange(&arena->has_interpreter, true)) strcpy(arena->interpreter, path);
}

static bool start(bool whole_run) {
    python_logs_builtins = !strcmp(environment_setting(SET_C_CALLS), "1");
    if (!cpython_open(&python_layout, cpython_read_own, NULL, py.version, (uintptr_t)py._PyRuntime))
        python_layout.minor = 0;
    if (python_extra_index < 0) python_extra_index = py.request_extra(NULL);
    python_logging = python_extra_index >= 0 && python_regions_start();
    if (python_logging) python_collections_start();
    if (python_logging && py.version >= PYTHON_3_12)
        python_logging = python_monitoring_start();
    else if (python_logging)
        python_profile_start(whole_run);
    py.PyErr_Clear();
    if (!python_logging) {
        python_collections_stop();
        count(COUNT_UNLOGGED_PYTHONS, 1);
        return false;
    }
    name_interpreter();
    python_gil_watch();
    python_greenlets_watch(false);
    python_torch_watch();
    return true;
}

static int on_audit(const char *event, object *arguments, void *data) {
    (void)arguments, (void)data;
    if (!py.Py_IsInitialized()) {
        if (hook_entry && !strcmp(event, "cpython._PySys_ClearAuditHooks")) guard_entry();
        return 0;
    }
    bool profiling = python_logging && py.version < PYTHON_3_12;
    if (py.PyInterpreterState_Get() != py.PyInterpreterState_Main()) {
        static _Atomic bool counted;
        if (recording_number() && !atomic_exchange(&counted, true)) count(COUNT_UNLOGGED_PYTHONS, 1);
        return 0;
    }
    if (!awaiting_interpreter && !profiling) return 0;
    /* Some events come while an exception is on its way, and our own calls must not disturb it. */
    if (py.PyErr_Occurred()) return 0;
    if (profiling) {
        python_profile_audit(event);
    } else {
        awaiting_interpreter = false;
        if (!start(true)) named_mark(named_define(DEFINE_MANUAL, NOT_LOGGED, "", "", 0));
    }
    return 0;
}

__attribute__((constructor)) static void await_interpreter(void) {
    int error = errno;
    if (patching.interpreter) return;
    if (Py_IsInitialized && recording_number() && python_api_find() && !py.Py_IsInitialized()) {
        py.PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw);
        struct allocator noting = raw;
        noting.malloc = note_entry;
        py.PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &noting);
        awaiting_interpreter = hooked = !py.PySys_AddAuditHook(on_audit, NULL);
        py.PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &raw);
        if (!hooked) count(COUNT_UNLOGGED_PYTHONS, 1);
    } else if (Py_IsInitialized && !py.version && recording_number()) {
        count(COUNT_UNSUPPORTED_PYTHONS, 1);
    }
    errno = error;
}

/* Needs the GIL. */
EXPORT void timeloom_python_stop(void) {
    if (!py.version) return;
    python_asyncio_end_callback();
    if (python_logging && py.version >= PYTHON_3_12)
        python_monitoring_stop();
    else if (python_logging)
        python_profile_stop();
    python_logging = false;
    python_collections_stop();
    python_regions_stop();
    py.PyErr_Clear();
}

/* Logs all threads of a running interpreter from here on; the frames that are running do not show. Needs
 * the GIL and a recording. Returns 0, or -1 if this interpreter's calls cannot be logged. */
EXPORT int timeloom_python_start(void) {
    if (!python_api_find() || !recording_number()) return -1;
    if (py.PyInterpreterState_Get() != py.PyInterpreterState_Main()) return -1;
    timeloom_python_stop();
    python_forget_definitions();
    python_forget_suspended();
    /* Only through an audit event does 3.11 tell that the program sets a profile function. */
    if (!hooked && py.version < PYTHON_3_12) hooked = !py.PySys_AddAuditHook(on_audit, NULL);
    py.PyErr_Clear();
    return start(false) ? 0 : -1;
}
