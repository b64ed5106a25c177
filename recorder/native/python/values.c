/* Only the builtin types' own C code looks at an object, whatever its subclass. */
#include "values.h"

#include <stdio.h>
#include <string.h>

enum { IS_INT = 1 << 24, IS_BYTES = 1 << 27, IS_STR = 1 << 28 };
/* Digits take quadratic time, and a program may forbid more than 640 of them. */
enum { MOST_BITS_IN_DIGITS = 2000 };

/* `bytes` gets one more than `longest` if there is more, so that the cut shows. */
static size_t copy_bytes(char *bytes, size_t longest, const char *from, size_t length) {
    if (length > longest) length = longest + 1;
    memcpy(bytes, from, length);
    return length;
}

/* Asking a string for its UTF-8 would encode all of it, and make it keep the result. */
static size_t copy_string(char *bytes, size_t longest, object *string) {
    size_t length = 0;
    const char *ascii = cpython_own_ascii(&python_layout, string, &length);
    if (ascii) return copy_bytes(bytes, longest, ascii, length);
    object *start = py.PyUnicode_Substring(string, 0, (intptr_t)longest + 1);
    object *encoded = start ? py.PyUnicode_AsEncodedString(start, "utf-8", "backslashreplace") : NULL;
    if (encoded) length = copy_bytes(bytes, longest, py.PyBytes_AsString(encoded), py.PyBytes_Size(encoded));
    py.Py_DecRef(start);
    python_succeeded(encoded);
    return length;
}

void value_name(struct value *value, object *name) {
    bool is_str = py.PyType_GetFlags(python_type(name)) & IS_STR;
    value->name[is_str ? copy_string(value->name, LONGEST_ARGUMENT_NAME, name) : 0] = '\0';
}

static void describe_type(struct value *value, const char *name) {
    value->text[0] = '<';
    value->number = 1 + copy_bytes(value->text + 1, LONGEST_ARGUMENT_TEXT - 2, name, strlen(name));
    value->text[value->number++] = '>';
}

static __attribute__((noinline)) void describe_huge(struct value *value, object *number) {
    object *length = py.PyObject_CallMethod(py.PyLong_Type, "bit_length", "(O)", number), *digits = NULL;
    long bits = length ? py.PyLong_AsLong(length) : 0;
    if (python_succeeded(length) && bits <= MOST_BITS_IN_DIGITS)
        digits = py.PyObject_CallMethod(py.PyLong_Type, "__repr__", "(O)", number);
    value->type = ARGUMENT_TEXT;
    value->number = digits ? copy_string(value->text, LONGEST_ARGUMENT_TEXT, digits)
                           : (size_t)snprintf(value->text, sizeof value->text, "<int of %ld bits>", bits);
    python_succeeded(digits);
}

static void describe_int(struct value *value, object *number) {
    int overflow;
    value->type = python_type(number) == py.PyBool_Type ? ARGUMENT_BOOL : ARGUMENT_SIGNED;
    value->number = (uint64_t)py.PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow) return;
    value->type = ARGUMENT_UNSIGNED;
    value->number = py.PyLong_AsUnsignedLongLong(number);
    if (!py.PyErr_Occurred()) return;
    py.PyErr_Clear();
    describe_huge(value, number);
}

void value_describe(struct value *value, object *of) {
    object *type = of ? python_type(of) : NULL;
    unsigned long flags = of ? py.PyType_GetFlags(type) : 0;
    value->type = ARGUMENT_TEXT, value->number = 0;
    if (!of) {
        describe_type(value, "unknown");
    } else if (flags & IS_INT) {
        describe_int(value, of);
    } else if (flags & IS_STR) {
        value->number = copy_string(value->text, LONGEST_ARGUMENT_TEXT, of);
    } else if (flags & IS_BYTES) {
        value->number =
            copy_bytes(value->text, LONGEST_ARGUMENT_TEXT, py.PyBytes_AsString(of), py.PyBytes_Size(of));
    } else if (of == py._Py_NoneStruct) {
        value->type = ARGUMENT_NONE;
    } else if (py.PyType_IsSubtype(type, py.PyFloat_Type)) {
        double number = py.PyFloat_AsDouble(of);
        value->type = ARGUMENT_DOUBLE;
        memcpy(&value->number, &number, sizeof number);
    } else {
        describe_type(value, BODY(type, type)->name);
    }
}
