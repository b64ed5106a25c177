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
    /* Before 3.13, builds that trace references lay objects out differently. */
    if (sizeof(void *) != 8) return false;
    if (Py_Version < PYTHON_3_13 && dlsym(RTLD_DEFAULT, "_Py_ForgetReference")) return false;
    py.header = 2 * sizeof(void *);
    if (dlsym(RTLD_DEFAULT, "_Py_DecRefShared")) {
        py.header *= 2;
        py.lock = dlsym(RTLD_DEFAULT, "PyMutex_Lock");
        py.unlock = dlsym(RTLD_DEFAULT, "PyMutex_Unlock");
        py.get_item = dlsym(RTLD_DEFAULT, "PyDict_GetItemRef");
        if (!py.lock || !py.unlock || !py.get_item) return false;
    }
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

object *python_item(object *dictionary, object *key) {
    object *value;
    if (!py.get_item)
        py.Py_IncRef(value = py.PyDict_GetItem(dictionary, key));
    else if (py.get_item(dictionary, key, &value) < 0)
        py.PyErr_Clear();
    return value;
}

static object *do_nothing(object *module, object *const *arguments, intptr_t given) {
    (void)module, (void)arguments, (void)given;
    return python_none();
}

/* The usual vectorcall would cost a second indirect call, and its check of the stack's depth could raise
 * RecursionError in the program. */
object *python_callable(vectorcall *callback) {
    static struct method method = {"timeloom", do_nothing, METH_FASTCALL, NULL};
    object *callable = py.PyCFunction_NewEx(&method, NULL, NULL);
    if (!callable) return NULL;
    struct builtin *builtin = BODY(builtin, callable);
    if (builtin->method != &method || builtin->call != py.PyVectorcall_Function(callable)) {
        py.Py_DecRef(callable);
        return NULL;
    }
    builtin->call = callback;
    return callable;
}

object *python_module(const char *name) {
    return py.PyDict_GetItemString(py.PyImport_GetModuleDict(), name);
}
