// The functions of CPython's C API that the shim calls. They are looked up at run time, so the
// library links no Python. All but `is_finalizing` and `holds_gil` are in the stable ABI. Unless
// CPython says otherwise of one, its caller must hold the GIL.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <type_traits>

namespace cumemshim {

struct PythonObject;

// This is PyMethodDef.
struct PythonMethod {
  static constexpr int kTakesNoArguments = 0x4;

  const char* name = nullptr;
  void* function = nullptr;
  int flags = 0;
  const char* doc = nullptr;
};

// Each entry is a member of PythonApi, its symbol and its signature.
#define CUMEMSHIM_PYTHON_FUNCTIONS(FUNCTION)                                                  \
  FUNCTION(add_pending_call, "Py_AddPendingCall", int(int (*)(void*), void*))                 \
  FUNCTION(holds_gil, "PyGILState_Check", int())                                              \
  FUNCTION(take_gil, "PyGILState_Ensure", int())                                              \
  FUNCTION(give_gil, "PyGILState_Release", void(int))                                         \
  FUNCTION(retain, "Py_IncRef", void(Object))                                                 \
  FUNCTION(release, "Py_DecRef", void(Object))                                                \
  FUNCTION(clear_error, "PyErr_Clear", void())                                                \
  FUNCTION(fetch_error, "PyErr_Fetch", void(Object*, Object*, Object*))                       \
  FUNCTION(restore_error, "PyErr_Restore", void(Object, Object, Object))                      \
  FUNCTION(import, "PyImport_ImportModule", Object(const char*))                              \
  FUNCTION(modules, "PyImport_GetModuleDict", Object())                                       \
  FUNCTION(new_function, "PyCFunction_NewEx", Object(PythonMethod*, Object, Object))          \
  FUNCTION(compile, "Py_CompileString", Object(const char*, const char*, int))                \
  FUNCTION(evaluate, "PyEval_EvalCode", Object(Object, Object, Object))                       \
  FUNCTION(builtins, "PyEval_GetBuiltins", Object())                                          \
  FUNCTION(call, "PyObject_CallFunction", Object(Object, const char*, ...))                   \
  FUNCTION(call_method, "PyObject_CallMethod", Object(Object, const char*, const char*, ...)) \
  FUNCTION(build, "Py_BuildValue", Object(const char*, ...))                                  \
  FUNCTION(parse, "PyArg_ParseTuple", int(Object, const char*, ...))                          \
  FUNCTION(attribute, "PyObject_GetAttrString", Object(Object, const char*))                  \
  FUNCTION(dict_of, "PyObject_GenericGetDict", Object(Object, void*))                         \
  FUNCTION(is_true, "PyObject_IsTrue", int(Object))                                           \
  FUNCTION(dict_item, "PyDict_GetItemString", Object(Object, const char*))                    \
  FUNCTION(dict_next, "PyDict_Next", int(Object, ssize_t*, Object*, Object*))                 \
  FUNCTION(dict_size, "PyDict_Size", ssize_t(Object))                                         \
  FUNCTION(list_append, "PyList_Append", int(Object, Object))                                 \
  FUNCTION(tuple_item, "PyTuple_GetItem", Object(Object, ssize_t))                            \
  FUNCTION(tuple_size, "PyTuple_Size", ssize_t(Object))                                       \
  FUNCTION(to_unsigned, "PyLong_AsUnsignedLongLongMask", unsigned long long(Object))          \
  FUNCTION(to_utf8, "PyUnicode_AsUTF8AndSize", const char*(Object, ssize_t*))

struct PythonApi {
  using Object = PythonObject*;

  // Looks the functions up through a dlopen handle, unless that has been done. Returns null if one
  // is missing. It takes the loader's lock.
  static const PythonApi* Load(void* handle);
  // Load must have succeeded.
  static const PythonApi& Get();

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE_FUNCTION(member, symbol, ...) std::add_pointer_t<__VA_ARGS__> member = nullptr;
  CUMEMSHIM_PYTHON_FUNCTIONS(DECLARE_FUNCTION)
#undef DECLARE_FUNCTION
  int (*is_finalizing)() = nullptr;
};

struct ReleasePythonObject {
  void operator()(PythonObject* object) const { PythonApi::Get().release(object); }
};
// Owns one reference to an object.
using PythonRef = std::unique_ptr<PythonObject, ReleasePythonObject>;

// Takes the result of a call. A null one stands for an exception, which is cleared.
PythonRef OwnResult(PythonObject* result);
// Takes a further reference to an object, which may be null.
PythonRef ShareObject(PythonObject* object);
// These give null, or an empty string, for anything that is missing or null.
PythonRef AttributeOf(PythonObject* object, const char* name);
PythonObject* ItemOf(PythonObject* dict, const char* key);
std::string TextOfObject(PythonObject* text);
// Returns a module if the program has imported it.
PythonObject* ImportedModule(const char* name);

}  // namespace cumemshim
