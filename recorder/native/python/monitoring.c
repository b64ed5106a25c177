/* Python 3.12 and later report calls through sys.monitoring, to several tools at once and in all threads. */
#include "python.h"

static object *disable; /* Returning it switches the event off at that instruction. */
static int tool;

/* None and DISABLE are immortal in these versions, so no reference is taken. */
static object *answer(bool shows) { return shows ? py._Py_NoneStruct : disable; }

CALLBACK(on_start) { return answer(python_enter(arguments[0], NULL, STARTS)); }
CALLBACK(on_resume) { return answer(python_enter(arguments[0], NULL, RESUMES)); }
CALLBACK(on_return) { return answer(python_leave(arguments[0], NULL, arguments[2], RETURNS)); }
CALLBACK(on_yield) { return answer(python_leave(arguments[0], NULL, arguments[2], YIELDS)); }

/* The events of exceptions cannot be switched off. */
CALLBACK(on_throw) {
    python_enter(arguments[0], NULL, RESUMES);
    return py._Py_NoneStruct;
}

CALLBACK(on_unwind) {
    python_leave(arguments[0], NULL, arguments[2], RAISES);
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
    if (code) python_end(code);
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

static bool subscribe(object *monitoring) {
    object *events = py.PyObject_GetAttrString(monitoring, "events");
    long all = 0;
    bool working = events;
    for (size_t index = 0; working && index < sizeof EVENTS / sizeof *EVENTS; index++) {
        if (EVENTS[index].of_builtins && !python_logs_builtins) continue;
        long event = python_attribute_number(events, EVENTS[index].name);
        object *callback = python_callable(EVENTS[index].callback);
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
