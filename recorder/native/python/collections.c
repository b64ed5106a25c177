/* Logs each garbage collection as a call, through `gc.callbacks`. */
#include "python.h"

enum { GENERATIONS = 3 };

static object *callbacks, *ours;
static uint32_t codes[GENERATIONS], defined_in;

/* Only one thread collects at a time. */
static uint32_t code_of(object *details) {
    object *number = py.PyDict_GetItemString(details, "generation");
    long generation = number ? py.PyLong_AsLong(number) : -1;
    if (generation < 0 || generation >= GENERATIONS) return 0;
    if (defined_in != recordings)
        for (int each = 0; each < GENERATIONS; each++) {
            char name[] = "garbage collection, generation 0";
            name[sizeof name - 2] = (char)('0' + each);
            codes[each] = python_define(name, "gc", "", 0);
        }
    defined_in = recordings;
    return codes[generation];
}

CALLBACK(on_collection) {
    uint32_t code = recording_number() && (given & INT32_MAX) == 2 ? code_of(arguments[1]) : 0;
    if (code && !py.PyUnicode_CompareWithASCIIString(arguments[0], "start"))
        named_enter(code);
    else if (code)
        python_end_region(code);
    py.PyErr_Clear();
    return python_none();
}

/* The list is the interpreter's, so the module need not stay. */
void python_collections_start(void) {
    bool imported = python_module("gc");
    object *module = py.PyImport_ImportModule("gc");
    if (module && !callbacks) callbacks = py.PyObject_GetAttrString(module, "callbacks");
    if (module && !imported) py.PyDict_DelItemString(py.PyImport_GetModuleDict(), "gc");
    if (callbacks && (ours = python_callable(on_collection))) py.PyList_Append(callbacks, ours);
    py.Py_DecRef(module);
    py.PyErr_Clear();
}

void python_collections_stop(void) {
    if (ours) python_succeeded(py.PyObject_CallMethod(callbacks, "remove", "(O)", ours));
    py.Py_DecRef(ours);
    ours = NULL;
}
