/* A greenlet is a task with a stack of its own. The library tells of switches through a trace function for
 * each thread. We take that place, and pass events on to the function that the program believes to be
 * there. */
#include "python.h"

enum { PY_TP_NEW = 65 };

static _Thread_local object *programs_tracer __attribute__((tls_model("initial-exec")));

static object *tracer, *plain_settrace;
static object *(*plain_new)(object *, object *, object *);

CALLBACK(on_switch) {
    self.greenlets_switched = true;
    if (python_logging)
        python_switch((uintptr_t)py.PyTuple_GetItem(arguments[1], 0),
                      (uintptr_t)py.PyTuple_GetItem(arguments[1], 1));
    object *own = programs_tracer;
    if (!own) return python_none();
    py.Py_IncRef(own);
    object *result = py.PyObject_Vectorcall(own, arguments, 2, NULL);
    py.Py_DecRef(own);
    if (result) return result;
    /* The library removes a function that raises: here ours, along with the program's. */
    py.Py_DecRef(programs_tracer);
    programs_tracer = NULL, self.greenlets_watched = false;
    return NULL;
}

static void watch_thread(void) {
    if (self.greenlets_watched) return;
    self.greenlets_watched = true;
    object *earlier = py.PyObject_CallFunction(plain_settrace, "(O)", tracer);
    if (earlier == py._Py_NoneStruct || earlier == tracer || !earlier)
        python_succeeded(earlier);
    else
        programs_tracer = earlier;
}

/* Only a thread that makes a greenlet is given the library's state. */
static object *on_new(object *type, object *arguments, object *keywords) {
    if (python_logging) watch_thread();
    return plain_new(type, arguments, keywords);
}

static object *get_tracer(object *module, object *const *arguments, intptr_t given) {
    (void)module, (void)arguments, (void)given;
    watch_thread();
    object *own = programs_tracer ? programs_tracer : py._Py_NoneStruct;
    py.Py_IncRef(own);
    return own;
}

static object *set_tracer(object *module, object *const *arguments, intptr_t given) {
    if (given != 1) return py.PyObject_Vectorcall(plain_settrace, arguments, (size_t)given, NULL);
    object *earlier = get_tracer(module, arguments, given), *own = programs_tracer;
    programs_tracer = arguments[0] == py._Py_NoneStruct ? NULL : arguments[0];
    py.Py_IncRef(programs_tracer);
    py.Py_DecRef(own);
    return earlier;
}

/* Makes a builtin function, wherever it has been imported to, into another. Returns a copy of the old one. */
static object *replace(object *function, struct method *method) {
    if (!function || python_type(function) != py.PyCFunction_Type) return NULL;
    struct builtin *builtin = BODY(builtin, function);
    object *old = py.PyCFunction_NewEx(builtin->method, builtin->bound, builtin->module);
    object *new = old ? py.PyCFunction_NewEx(method, NULL, NULL) : NULL;
    if (!new) return NULL;
    method->doc = builtin->method->doc;
    builtin->method = method, builtin->call = BODY(builtin, new)->call;
    py.Py_DecRef(new);
    return old;
}

/* The class is changed only if it is `fresh`, as subclasses that exist already have copied its slots. */
void python_greenlets_watch(bool fresh) {
    static struct method setter = {"settrace", set_tracer, METH_FASTCALL, NULL};
    static struct method getter = {"gettrace", get_tracer, METH_FASTCALL, NULL};
    object *module = python_module("greenlet"), *names = module ? py.PyModule_GetDict(module) : NULL;
    if (names && !tracer && (tracer = python_callable(on_switch)) &&
        (plain_settrace = replace(py.PyDict_GetItemString(names, "settrace"), &setter))) {
        python_succeeded(replace(py.PyDict_GetItemString(names, "gettrace"), &getter));
        object *type = fresh ? py.PyDict_GetItemString(names, "greenlet") : NULL;
        if (type && (plain_new = py.PyType_GetSlot(type, PY_TP_NEW)) && plain_new == BODY(type, type)->make)
            BODY(type, type)->make = on_new;
    }
    py.PyErr_Clear();
    if (plain_settrace) watch_thread();
}
