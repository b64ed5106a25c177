/* Names the functions and methods that are written in C. A bound method is a new object at each call, so
 * they are known by their entry in their module's table of methods. */
#include <stdio.h>
#include <string.h>

#include "python.h"

enum { CACHE_SIZE = 1 << 13, PROBES = 8 };

static struct known {
    const struct method *method;
    const char *name; /* Binding generators make entries at run time, and may reuse their memory. */
    uint32_t code, recording;
} cache[CACHE_SIZE];

/* The class that defines a method, which may be a base of the one that it was called on. */
static object *defining_class(object *type, const struct method *method) {
    object *name = py.PyUnicode_FromString(method->name), *bases = py.PyObject_GetAttrString(type, "__mro__");
    object *found = NULL, *base;
    for (intptr_t index = 0; name && bases && !found && (base = py.PyTuple_GetItem(bases, index)); index++) {
        const object *entry = py._PyType_Lookup(base, name);
        if (entry && python_type(entry) == py.PyMethodDescr_Type && BODY(descriptor, entry)->method == method)
            found = BODY(descriptor, entry)->owner;
    }
    py.PyErr_Clear();
    py.Py_DecRef(name);
    py.Py_DecRef(bases);
    return found;
}

static uint32_t describe(object *callable, const struct method *method) {
    char owner_name[TEXT_BYTES], module[TEXT_BYTES], name[2 * TEXT_BYTES];
    object *owner = NULL;
    if (python_type(callable) == py.PyMethodDescr_Type) {
        owner = BODY(descriptor, callable)->owner;
    } else {
        object *bound = BODY(builtin, callable)->bound;
        if (bound) owner = defining_class(python_type(bound), method);
        if (bound && !owner && py.PyType_IsSubtype(python_type(bound), py.PyType_Type)) owner = bound;
    }
    python_attribute_text(owner ? owner : callable, "__module__", module);
    python_attribute_text(owner, "__qualname__", owner_name);
    const char *prefix = owner ? owner_name : strcmp(module, "builtins") ? module : "";
    snprintf(name, sizeof name, "%s%s%s", prefix, *prefix ? "." : "", method->name);
    return python_define(name, module, "", 0);
}

uint32_t python_builtin_code(object *callable) {
    const struct method *method;
    if (python_type(callable) == py.PyMethodDescr_Type)
        method = BODY(descriptor, callable)->method;
    else if (py.PyType_IsSubtype(python_type(callable), py.PyCFunction_Type))
        method = BODY(builtin, callable)->method;
    else
        return 0;
    uint32_t recording = recording_number();
    if (!recording) return 0;
    size_t first = (size_t)((uintptr_t)method * UINT64_C(0x9e3779b97f4a7c15) >> 40);
    static uint8_t mutex;
    struct known *known = NULL;
    uint32_t code = 0;
    python_lock(&mutex);
    for (size_t probe = 0; probe < PROBES && !code; probe++) {
        known = &cache[(first + probe) % CACHE_SIZE];
        if (known->recording != recording) break;
        if (known->method == method && known->name == method->name) code = known->code;
    }
    python_unlock(&mutex);
    if (code) return code;
    code = describe(callable, method);
    python_lock(&mutex);
    *known = (struct known){method, method->name, code, recording};
    python_unlock(&mutex);
    return code;
}
