/* Gives threads, and the processes of multiprocessing, the names that Python has for them. */
#include "python.h"

/* Whose name it is: the id of a thread that runs, or else 0. */
static uint32_t renamed_thread(object *frame, object *owner) {
    object *globals = py.PyFrame_GetGlobals(frame);
    bool is_this_process = py.PyDict_GetItemString(globals, "_current_process") == owner;
    py.Py_DecRef(globals);
    return is_this_process ? (uint32_t)getpid() : (uint32_t)python_attribute_number(owner, "_native_id");
}

/* `frame` is that of the method which starts one, or which sets its name. */
void python_threads_name(object *frame, bool renames) {
    /* Under gevent a Thread is a greenlet, and its name is not that of the thread which runs it. */
    if (!frame || !self.slot || self.greenlets_switched) return;
    char name[TEXT_BYTES];
    object *locals = py.PyFrame_GetLocals(frame);
    object *owner = locals ? py.PyMapping_GetItemString(locals, "self") : NULL;
    object *given = !owner   ? NULL
                    : renames ? py.PyMapping_GetItemString(locals, "name")
                              : py.PyObject_GetAttrString(owner, "_name");
    python_text(given, name);
    if (*name)
        named_name_thread(renames ? renamed_thread(frame, owner) : (uint32_t)syscall(SYS_gettid), name);
    py.Py_DecRef(given);
    py.Py_DecRef(owner);
    py.Py_DecRef(locals);
}
