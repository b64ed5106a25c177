#include "api.h"

#include <dlfcn.h>
#include <string.h>

/* Weak, so that other programs pay for no search. Only CPython has it, and only from 3.11 on. */
extern const unsigned long Py_Version __attribute__((weak, visibility("default")));

struct python_api py;

static void *find_either(const char *name, const char *other_name) {
    void *found = dlsym(RTLD_DEFAULT, name);
    return found ? found : dlsym(RTLD_DEFAULT, other_name);
}

static bool find_all(void) {
    /* Free-threaded builds, and before 3.13 those that trace references, lay objects out differently. */
    if (sizeof(void *) != 8 || dlsym(RTLD_DEFAULT, "_Py_DecRefShared")) return false;
    if (Py_Version < PYTHON_3_13 && dlsym(RTLD_DEFAULT, "_Py_ForgetReference")) return false;
#define X(result, name, parameters) if (!(py.name = dlsym(RTLD_DEFAULT, #name))) return false;
    PYTHON_FUNCTIONS(X)
#undef X
#define X(name) if (!(py.name = dlsym(RTLD_DEFAULT, #name))) return false;
    PYTHON_OBJECTS(X)
#undef X
    py.get_extra = find_either("PyUnstable_Code_GetExtra", "_PyCode_GetExtra");
    py.set_extra = find_either("PyUnstable_Code_SetExtra", "_PyCode_SetExtra");
    py.request_extra = find_either("PyUnstable_Eval_RequestCodeExtraIndex", "_PyEval_RequestCodeExtraIndex");
    py.set_profile = dlsym(RTLD_DEFAULT, "_PyEval_SetProfile");
    py.current_thread = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    return py.get_extra && py.set_extra && py.request_extra &&
           ((py.set_profile && py.current_thread) || Py_Version >= PYTHON_3_12);
}

bool python_api_find(void) {
    if (&Py_Version && !py.version) {
        if (find_all()) py.version = Py_Version;
        dlerror(); /* The program must not find our failures there. */
    }
    return py.version;
}

bool python_succeeded(object *result) {
    if (!result) py.PyErr_Clear();
    py.Py_DecRef(result);
    return result;
}

void python_text(object *string, char text[TEXT_BYTES]) {
    object *bytes = NULL;
    /* The first keeps the bytes of a file's name, and the second takes any string at all. */
    if (string && !(bytes = py.PyUnicode_AsEncodedString(string, "utf-8", "surrogateescape"))) {
        py.PyErr_Clear();
        bytes = py.PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace");
    }
    const char *encoded = bytes ? py.PyBytes_AsString(bytes) : "";
    *(char *)mempcpy(text, encoded, strnlen(encoded, TEXT_BYTES - 1)) = '\0';
    python_succeeded(bytes);
}

void python_attribute_text(object *owner, const char *name, char text[TEXT_BYTES]) {
    object *string = owner ? py.PyObject_GetAttrString(owner, name) : NULL;
    python_text(string, text);
    py.Py_DecRef(string);
}

long python_attribute_number(object *owner, const char *name) {
    object *number = owner ? py.PyObject_GetAttrString(owner, name) : NULL;
    long value = number ? py.PyLong_AsLong(number) : 0;
    py.PyErr_Clear();
    py.Py_DecRef(number);
    return value;
}
