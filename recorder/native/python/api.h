/* The part of CPython's C API that the probe uses. It is looked up at run time, so one build serves
 * every version from 3.11 on. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Its header is longer in a free-threaded build, so the structures below begin after it. */
typedef struct object object;

typedef object *fast_function(object *module, object *const *arguments, intptr_t count);
typedef object *vectorcall(object *callable, object *const *arguments, size_t count, object *keywords);
typedef int audit_hook(const char *event, object *arguments, void *data);
typedef int profile_hook(object *data, object *frame, int what, object *argument);

enum { METH_FASTCALL = 0x80, PYMEM_DOMAIN_RAW = 0 };
enum { PYTHON_3_12 = 0x030c0000, PYTHON_3_13 = 0x030d0000 };

struct method { /* PyMethodDef */
    const char *name;
    fast_function *function;
    int flags;
    const char *doc;
};

struct builtin { /* PyCFunctionObject */
    struct method *method;
    object *bound, *module, *weak_references;
    vectorcall *call;
};

struct descriptor { /* PyMethodDescrObject */
    object *owner, *name, *qualname;
    struct method *method;
};

struct type { /* PyTypeObject */
    intptr_t size;
    const char *name;
    void *first_slots[6];
    struct {
        object *(*await)(object *);
    } *awaitable; /* tp_as_async */
    void *middle_slots[26];
    int (*init)(object *made, object *arguments, object *keywords);
    void *allocate;
    object *(*make)(object *type, object *arguments, object *keywords); /* tp_new */
    void *later_slots[9];
    void (*finalize)(object *);
};

struct weak_reference { /* PyWeakReference */
    object *target;
};

struct closure_cell { /* PyCellObject */
    object *content;
};

struct extras { /* What a code object's co_extra points to. */
    intptr_t size;
    void *items[];
};

struct allocator { /* PyMemAllocatorEx */
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *calloc, *realloc;
    void (*free)(void *context, void *memory);
};

struct arena_allocator { /* PyObjectArenaAllocator */
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *free;
};

struct thread_state;

/* X(result, name, parameters) */
#define PYTHON_FUNCTIONS(X)                                                                                \
    X(int, Py_AddPendingCall, (int (*)(void *), void *))                                                   \
    X(void, Py_DecRef, (object *))                                                                         \
    X(void, Py_IncRef, (object *))                                                                         \
    X(int, Py_IsInitialized, (void))                                                                       \
    X(char *, PyBytes_AsString, (object *))                                                                \
    X(intptr_t, PyBytes_Size, (object *))                                                                  \
    X(object *, PyCell_Get, (object *))                                                                    \
    X(object *, PyCFunction_NewEx, (struct method *, object *, object *))                                  \
    X(void, PyDict_Clear, (object *))                                                                      \
    X(object *, PyDict_Copy, (object *))                                                                   \
    X(int, PyDict_DelItemString, (object *, const char *))                                                 \
    X(object *, PyDict_GetItem, (object *, object *))                                                      \
    X(object *, PyDict_GetItemString, (object *, const char *))                                            \
    X(object *, PyDict_New, (void))                                                                        \
    X(int, PyDict_Next, (object *, intptr_t *, object **, object **))                                      \
    X(int, PyDict_SetItem, (object *, object *, object *))                                                 \
    X(intptr_t, PyDict_Size, (object *))                                                                   \
    X(void, PyErr_Clear, (void))                                                                           \
    X(object *, PyErr_Occurred, (void))                                                                    \
    X(object *, PyEval_GetFrame, (void))                                                                   \
    X(object *, PyEval_GetGlobals, (void))                                                                 \
    X(double, PyFloat_AsDouble, (object *))                                                                \
    X(object *, PyFrame_GetBack, (object *))                                                               \
    X(object *, PyFrame_GetCode, (object *))                                                               \
    X(object *, PyFrame_GetGlobals, (object *))                                                            \
    X(object *, PyFrame_GetLocals, (object *))                                                             \
    X(object *, PyImport_GetModuleDict, (void))                                                            \
    X(object *, PyImport_ImportModule, (const char *))                                                     \
    X(void *, PyInterpreterState_Get, (void))                                                              \
    X(void *, PyInterpreterState_Main, (void))                                                             \
    X(struct thread_state *, PyInterpreterState_ThreadHead, (void *))                                      \
    X(object *, PyIter_Next, (object *))                                                                   \
    X(int, PyList_Append, (object *, object *))                                                            \
    X(object *, PyList_GetItem, (object *, intptr_t))                                                      \
    X(object *, PyList_New, (intptr_t))                                                                    \
    X(intptr_t, PyList_Size, (object *))                                                                   \
    X(long, PyLong_AsLong, (object *))                                                                     \
    X(long long, PyLong_AsLongLongAndOverflow, (object *, int *))                                          \
    X(unsigned long long, PyLong_AsUnsignedLongLong, (object *))                                           \
    X(object *, PyLong_FromLong, (long))                                                                   \
    X(object *, PyMapping_GetItemString, (object *, const char *))                                         \
    X(void, PyMem_GetAllocator, (int, struct allocator *))                                                 \
    X(void, PyMem_SetAllocator, (int, struct allocator *))                                                 \
    X(int, PyModule_AddFunctions, (object *, struct method *))                                             \
    X(object *, PyModule_GetDict, (object *))                                                              \
    X(object *, PyModule_New, (const char *))                                                              \
    X(object *, PyObject_CallFunction, (object *, const char *, ...))                                      \
    X(object *, PyObject_CallMethod, (object *, const char *, const char *, ...))                          \
    X(object *, PyObject_GenericGetAttr, (object *, object *))                                             \
    X(void, PyObject_GetArenaAllocator, (struct arena_allocator *))                                        \
    X(object *, PyObject_GetAttr, (object *, object *))                                                    \
    X(object *, PyObject_GetAttrString, (object *, const char *))                                          \
    X(object *, PyObject_GetIter, (object *))                                                              \
    X(void, PyObject_SetArenaAllocator, (struct arena_allocator *))                                        \
    X(object *, PyObject_Vectorcall, (object *, object *const *, size_t, object *))                        \
    X(intptr_t, PySet_Size, (object *))                                                                    \
    X(int, PySys_AddAuditHook, (audit_hook *, void *))                                                     \
    X(object *, PySys_GetObject, (const char *))                                                           \
    X(int, PySys_SetObject, (const char *, object *))                                                      \
    X(void, PyThreadState_EnterTracing, (struct thread_state *))                                           \
    X(struct thread_state *, PyThreadState_Get, (void))                                                    \
    X(void, PyThreadState_LeaveTracing, (struct thread_state *))                                           \
    X(struct thread_state *, PyThreadState_Next, (struct thread_state *))                                  \
    X(object *, PyTuple_GetItem, (object *, intptr_t))                                                     \
    X(intptr_t, PyTuple_Size, (object *))                                                                  \
    X(unsigned long, PyType_GetFlags, (object *))                                                          \
    X(void *, PyType_GetSlot, (object *, int))                                                             \
    X(int, PyType_IsSubtype, (object *, object *))                                                         \
    X(object *, PyUnicode_AsEncodedString, (object *, const char *, const char *))                         \
    X(int, PyUnicode_CompareWithASCIIString, (object *, const char *))                                     \
    X(object *, PyUnicode_FromString, (const char *))                                                      \
    X(object *, PyUnicode_InternFromString, (const char *))                                                \
    X(object *, PyUnicode_Substring, (object *, intptr_t, intptr_t))                                       \
    X(vectorcall *, PyVectorcall_Function, (object *))                                                     \
    X(object *, _PyType_Lookup, (object *, object *))

#define PYTHON_OBJECTS(X) \
    X(_PyRuntime) X(_Py_NoneStruct) X(PyCFunction_Type) X(PyMethodDescr_Type) X(PyType_Type) \
    X(PyBool_Type) X(PyCell_Type) X(PyDict_Type) X(PyFloat_Type) X(PyLong_Type) X(PyTuple_Type) \
    X(PyList_Type) X(PySet_Type) X(_Py_TrueStruct) X(_PyWeakref_RefType)

struct python_api {
    /* These have other names in 3.11. */
    int (*get_extra)(object *code, intptr_t index, void **extra);
    int (*set_extra)(object *code, intptr_t index, void *extra);
    intptr_t (*request_extra)(void (*free_extra)(void *));
    /* These two are only for 3.11. */
    int (*set_profile)(struct thread_state *, profile_hook *, object *);
    struct thread_state *(*current_thread)(void);
    /* These are only for a free-threaded build. */
    void (*lock)(uint8_t *mutex), (*unlock)(uint8_t *mutex);
    int (*get_item)(object *dictionary, object *key, object **value);
    unsigned long version;
    size_t header; /* The size of an object's. */
#define X(result, name, parameters) result(*name) parameters;
    PYTHON_FUNCTIONS(X)
#undef X
#define X(name) object *name;
    PYTHON_OBJECTS(X)
#undef X
};

enum { TEXT_BYTES = 1024 };

#pragma GCC visibility push(hidden)

extern struct python_api py;

/* Whether this process holds an interpreter that can be traced. */
bool python_api_find(void);

/* These take NULL for an object that could not be had, and leave no exception set. */
void python_text(object *string, char text[TEXT_BYTES]);
void python_attribute_text(object *owner, const char *name, char text[TEXT_BYTES]);
long python_attribute_number(object *owner, const char *name);
bool python_succeeded(object *result); /* Also releases it. */
object *python_item(object *dictionary, object *key); /* A new reference, or NULL. */
/* A builtin function that is this callback itself, or NULL. */
object *python_callable(vectorcall *callback);
/* A module that is imported already, or NULL. The reference is borrowed. */
object *python_module(const char *name);

#pragma GCC visibility pop

#define BODY(kind, of) ((struct kind *)((char *)(of) + py.header))

static inline object *python_type(const object *of) { return ((object **)((char *)of + py.header))[-1]; }

/* Guards what the GIL would. Nothing that can run Python's code may be called under it. */
static inline void python_lock(uint8_t *mutex) {
    if (py.lock) py.lock(mutex);
}

static inline void python_unlock(uint8_t *mutex) {
    if (py.lock) py.unlock(mutex);
}

static inline object *python_none(void) {
    py.Py_IncRef(py._Py_NoneStruct);
    return py._Py_NoneStruct;
}
