/* Python 3.12 and later report calls through sys.monitoring, to several tools at once and in all threads. */
#include "python.h"

static object *disable; /* Returning it switches the event off at that instruction. */
static int tool;

/* None and DISABLE are immortal in these versions, so no reference is taken. */
#define CALLBACK(name)                                                                                     \
    static object *name(__attribute__((unused)) object *callback, object *const *arguments,                \
                        __attribute__((unused)) size_t given, __attribute__((unused)) object *keywords)

CALLBACK(on_start) { return python_enter(arguments[0], NULL, STARTS) ? py._Py_NoneStruct : disable; }
CALLBACK(on_resume) { return python_enter(arguments[0], NULL, RESUMES) ? py._Py_NoneStruct : disable; }
CALLBACK(on_return) { return python_leave(arguments[0], RETURNS) ? py._Py_NoneStruct : disable; }
CALLBACK(on_yield) { return python_leave(arguments[0], YIELDS) ? py._Py_NoneStruct : disable; }

/* The events of exceptions cannot be switched off. */
CALLBACK(on_throw) {
    python_enter(arguments[0], NULL, RESUMES);
    return py._Py_NoneStruct;
}

CALLBACK(on_unwind) {
    python_leave(arguments[0], RETURNS);
    return py._Py_NoneStruct;
}

CALLBACK(on_call) {
    if (!python_shows_builtins(arguments[0])) return disable;
    uint32_t code = python_builtin_code(arguments[2]);
    if (code) named_enter(code);
    return py._Py_NoneStruct;
}

CALLBACK(on_builtin_end) {
    uint32_t code = python_shows_builtins(arguments[0]) ? python_builtin_code(arguments[2]) : 0;
    if (code) python_close(code, RETURNS);
    return py._Py_NoneStruct;
}

static const struct {
    const char *name;
    vectorcall *callback;
    bool of_builtins;
} EVENTS[] = {
    {"PY_START", on_start, false}, {"PY_RESUME", on_resume, false},    {"PY_RETURN", on_return, false},
    {"PY_YIELD", on_yield, false}, {"PY_THROW", on_throw, false},      {"PY_UNWIND", on_unwind, false},
    {"CALL", on_call, true},       {"C_RETURN", on_builtin_end, true}, {"C_RAISE", on_builtin_end, true},
};

static object *do_nothing(object *module, object *const *arguments, intptr_t given) {
    (void)module, (void)arguments, (void)given;
    return python_none();
}

/* A builtin function whose vectorcall slot is the callback itself. The usual one would cost a second
 * indirect call, and its check of the stack's depth could raise RecursionError in the program. */
static object *callable_of(vectorcall *callback) {
    static struct method method = {"timeloom", do_nothing, METH_FASTCALL, NULL};
    struct builtin *builtin = (struct builtin *)py.PyCFunction_NewEx(&method, NULL, NULL);
    if (!builtin) return NULL;
    if (builtin->method != &method || builtin->call != py.PyVectorcall_Function(&builtin->head)) {
        py.Py_DecRef(&builtin->head);
        return NULL;
    }
    builtin->call = callback;
    return &builtin->head;
}

static bool subscribe(object *monitoring) {
    object *events = py.PyObject_GetAttrString(monitoring, "events");
    long all = 0;
    bool working = events;
    for (size_t index = 0; working && index < sizeof EVENTS / sizeof *EVENTS; index++) {
        if (EVENTS[index].of_builtins && !python_logs_builtins) continue;
        long event = python_attribute_number(events, EVENTS[index].name);
        object *callback = callable_of(EVENTS[index].callback);
        working = callback && python_succeeded(py.PyObject_CallMethod(monitoring, "register_callback", "ilO",
                                                                      tool, event, callback));
        py.Py_DecRef(callback);
        all |= event;
    }
    py.Py_DecRef(events);
    return working && python_succeeded(py.PyObject_CallMethod(monitoring, "set_events", "il", tool, all));
}

bool python_monitoring_start(void) {
    object *monitoring = py.PySys_GetObject("monitoring");
    if (!monitoring || !(disable = py.PyObject_GetAttrString(monitoring, "DISABLE"))) return false;
    /* DISABLE outlasts the tool that returned it, and this recording may have another filter. */
    if (python_has_excluded) python_succeeded(py.PyObject_CallMethod(monitoring, "restart_events", NULL));
    python_has_excluded = false;
    /* The other ids are meant for debuggers, coverage, cProfile and optimizers. */
    for (tool = 4; tool >= 3; tool--) {
        if (!python_succeeded(py.PyObject_CallMethod(monitoring, "use_tool_id", "is", tool, "timeloom")))
            continue;
        if (subscribe(monitoring)) return true;
        python_monitoring_stop();
        break;
    }
    return false;
}

void python_monitoring_stop(void) {
    object *monitoring = py.PySys_GetObject("monitoring");
    py.PyErr_Clear();
    if (!monitoring) return;
    python_succeeded(py.PyObject_CallMethod(monitoring, "set_events", "ii", tool, 0));
    python_succeeded(py.PyObject_CallMethod(monitoring, "free_tool_id", "i", tool));
}
