/* What timeloom/api/annotations.py calls, through `sys._timeloom`; and keeping its regions, which need not
 * nest with calls, in step with the frames that return and yield under them. */
#include <string.h>

#include "python.h"

enum { MOST_ABOVE = 256, MOST_NAMES = 1 << 16 };

static object *codes_by_name;
static object *suspended; /* The codes of the regions that each frame yielded in, by the frame's address. */

static void reopen(const uint32_t *codes, size_t length) {
    for (size_t index = 0; index < length; index++) named_enter(codes[index] | INHERIT);
}

/* Returns how many named calls were open above it, and puts their codes in `above`. */
static size_t close_under(uint32_t code, uint32_t above[MOST_ABOVE]) {
    size_t length = named_open_above(code, above, MOST_ABOVE);
    for (size_t index = length; index--;) named_leave(above[index]);
    named_leave(code);
    return length;
}

/* The generator of a context manager yields to the body of its `with`, which belongs in the region. */
static bool yields_to_with(object *frame) {
    char name[TEXT_BYTES];
    object *caller = py.PyFrame_GetBack(frame), *code = caller ? py.PyFrame_GetCode(caller) : NULL;
    python_attribute_text(code, "co_qualname", name);
    py.Py_DecRef(code);
    py.Py_DecRef(caller);
    return !strcmp(name, "_GeneratorContextManager.__enter__") ||
           !strcmp(name, "_AsyncGeneratorContextManager.__aenter__");
}

static bool suspend(const uint32_t *codes, size_t length) {
    object *frame = py.PyEval_GetFrame();
    if (!frame || yields_to_with(frame)) return false;
    object *key = py.PyLong_FromLong((long)frame);
    object *value = py.PyBytes_FromStringAndSize(codes, (intptr_t)(length * sizeof *codes));
    if (!key || !value || py.PyDict_SetItem(suspended, key, value)) py.PyErr_Clear();
    py.Py_DecRef(key);
    py.Py_DecRef(value);
    return true;
}

/* Ends the running frame's call. Regions that it leaves open go on in its caller if it returns, and wait for
 * it if it yields. Returns whether any wait. */
bool python_close(uint32_t code, enum leaving how) {
    uint32_t above[MOST_ABOVE];
    size_t length = close_under(code, above), regions = 0;
    for (size_t index = 0; index < length; index++)
        if (!python_defined(above[index])) above[regions++] = above[index];
    if (regions < length) { /* They are another greenlet's. */
        count(COUNT_UNMATCHED, length - regions);
        return false;
    }
    if (!regions) return false;
    bool yields = how == YIELDS || (how == RETURNS_OR_YIELDS && python_profile_yields());
    if (yields && suspend(above, regions)) return true;
    reopen(above, regions);
    return false;
}

void python_regions_resume(enum entering how) {
    if (!py.PyDict_Size(suspended)) return;
    object *key = py.PyLong_FromLong((long)py.PyEval_GetFrame());
    object *codes = key ? py.PyDict_GetItem(suspended, key) : NULL;
    /* A frame that starts has only the address of one that was dropped without being resumed. */
    if (codes && how != STARTS)
        reopen((uint32_t *)py.PyBytes_AsString(codes), (size_t)py.PyBytes_Size(codes) / sizeof(uint32_t));
    if (codes) py.PyDict_DelItem(suspended, key);
    python_succeeded(key);
}

static uint32_t code_of(object *name) {
    object *known = py.PyDict_GetItem(codes_by_name, name);
    if (known) return (uint32_t)py.PyLong_AsLong(known);
    char text[TEXT_BYTES];
    python_text(name, text);
    uint32_t code = named_define(DEFINE_MANUAL, text, "", "", 0);
    if (py.PyDict_Size(codes_by_name) >= MOST_NAMES) py.PyDict_Clear(codes_by_name);
    if (!(known = py.PyLong_FromLong(code)) || py.PyDict_SetItem(codes_by_name, name, known))
        py.PyErr_Clear();
    py.Py_DecRef(known);
    return code;
}

#define HOOK(name) \
    static object *name(__attribute__((unused)) object *module, object *const *arguments, intptr_t given)

HOOK(enter) {
    if (given == 1) named_enter(code_of(arguments[0]));
    return python_none();
}

HOOK(resume) {
    if (given == 1) named_enter(code_of(arguments[0]) | INHERIT);
    return python_none();
}

/* What is open above the region goes on without it, such as the `__exit__` that ends it. */
HOOK(leave) {
    uint32_t above[MOST_ABOVE];
    if (given == 1) reopen(above, close_under(code_of(arguments[0]), above));
    return python_none();
}

HOOK(mark) {
    if (given == 1) named_mark(code_of(arguments[0]));
    return python_none();
}

HOOK(counter) {
    if (given == 2) named_counter(code_of(arguments[0]), py.PyFloat_AsDouble(arguments[1]));
    return python_none();
}

/* Calls its first argument with the rest, and logs none of the calls which that makes. */
HOOK(unseen) {
    if (!given) return python_none();
    struct thread_state *thread = py.PyThreadState_Get();
    py.PyThreadState_EnterTracing(thread);
    object *result = py.PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)given - 1, NULL);
    py.PyThreadState_LeaveTracing(thread);
    return result;
}

bool python_regions_start(void) {
#define ENTRY(name) {#name, name, METH_FASTCALL, NULL}
    static struct method hooks[] = {
        ENTRY(enter), ENTRY(resume), ENTRY(leave), ENTRY(mark), ENTRY(counter), ENTRY(unseen), {0},
    };
    if (!codes_by_name && !(codes_by_name = py.PyDict_New())) return false;
    if (!suspended && !(suspended = py.PyDict_New())) return false;
    py.PyDict_Clear(codes_by_name);
    py.PyDict_Clear(suspended);
    object *module = py.PyModule_New("_timeloom");
    bool made = module && !py.PyModule_AddFunctions(module, hooks) &&
                !py.PySys_SetObject("_timeloom", module);
    py.Py_DecRef(module);
    return made;
}

void python_regions_stop(void) { py.PySys_SetObject("_timeloom", NULL); }
