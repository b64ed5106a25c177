/* What timeloom/api/annotations.py calls, through `sys._timeloom`. */
#include "python.h"

enum { MOST_NAMES = 1 << 16 };

static object *codes_by_name;

static uint32_t code_of(object *name) {
    object *known = python_item(codes_by_name, name);
    uint32_t code = known ? (uint32_t)py.PyLong_AsLong(known) : 0;
    py.Py_DecRef(known);
    if (known) return code;
    char text[TEXT_BYTES];
    python_text(name, text);
    code = named_define(DEFINE_MANUAL, text, "", "", 0);
    if (py.PyDict_Size(codes_by_name) >= MOST_NAMES) py.PyDict_Clear(codes_by_name);
    if (!(known = py.PyLong_FromLong(code)) || py.PyDict_SetItem(codes_by_name, name, known))
        py.PyErr_Clear();
    py.Py_DecRef(known);
    return code;
}

#define HOOK(name) \
    static object *name(__attribute__((unused)) object *module, object *const *arguments, intptr_t given)

/* This and `mark` take a name and a dict of arguments. */
HOOK(enter) {
    uint32_t code = given ? code_of(arguments[0]) : 0;
    named_enter(code);
    if (given == 2) python_capture_keywords(code, arguments[1], false);
    return python_none();
}

/* These two take a name, the object whose steps the region holds, and whether that is a generator. */
static enum pause pause_of(object *generates) {
    return py.PyLong_AsLong(generates) ? PAUSE_YIELDS : PAUSE_AWAITS;
}

HOOK(resume) {
    if (given == 3) python_resume((uintptr_t)arguments[1], code_of(arguments[0]), pause_of(arguments[2]));
    return python_none();
}

/* And this also the value that was yielded. */
HOOK(suspend) {
    if (given != 4) return python_none();
    enum pause how = pause_of(arguments[2]);
    python_suspend(how == PAUSE_YIELDS ? 0 : (uintptr_t)arguments[1], code_of(arguments[0]), how,
                   arguments[3], false);
    return python_none();
}

HOOK(leave) {
    if (given == 1) python_end_region(code_of(arguments[0]));
    return python_none();
}

HOOK(mark) {
    uint32_t code = given ? code_of(arguments[0]) : 0;
    if (given == 2) python_capture_keywords(code, arguments[1], true);
    named_mark(code);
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
        ENTRY(enter), ENTRY(resume), ENTRY(suspend), ENTRY(leave), ENTRY(mark), ENTRY(counter), ENTRY(unseen),
        {0},
    };
    if (!codes_by_name && !(codes_by_name = py.PyDict_New())) return false;
    py.PyDict_Clear(codes_by_name);
    object *module = py.PyModule_New("_timeloom");
    bool made = module && !py.PyModule_AddFunctions(module, hooks) &&
                !py.PySys_SetObject("_timeloom", module);
    py.Py_DecRef(module);
    return made;
}

void python_regions_stop(void) { py.PySys_SetObject("_timeloom", NULL); }
