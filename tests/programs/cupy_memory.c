/* Plays the native part of CuPy's pool: the classes MemoryPool and PooledMemory. Their methods
 * leave the work to the Python code in stand_ins/cupy. CPython's stable ABI is declared here, so
 * that no headers are needed. */
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))

typedef struct Object Object;
typedef struct {
  const char* name;
  Object* (*function)(Object*, Object*);
  int flags;
  const char* doc;
} Method;
typedef struct {
  const char* name;
  int type;
  ssize_t offset;
  int flags;
  const char* doc;
} Member;
typedef struct {
  int id;
  void* value;
} Slot;
typedef struct {
  const char* name;
  int size;
  int item_size;
  unsigned flags;
  Slot* slots;
} Spec;
enum { kNoArguments = 4, kOneArgument = 8, kUnsignedLongLong = 18, kIsBaseType = 1 << 10 };
enum { kDeallocSlot = 52, kMethodsSlot = 64, kMembersSlot = 72 };

Object* PyType_FromSpec(Spec*);
Object* PyObject_CallMethod(Object*, const char*, const char*, ...);
Object* Py_BuildValue(const char*, ...);
void PyObject_Free(void*);

typedef struct {
  void* head[2];
  uint64_t first;
  uint64_t second;
} PooledMemory;

static Object* Malloc(Object* pool, Object* size) {
  return PyObject_CallMethod(pool, "take", "O", size);
}

static Object* Free(Object* memory, Object* unused) {
  (void)unused;
  ((PooledMemory*)memory)->first = 0;
  return Py_BuildValue("");
}

/* In another layout, the address and the size have changed places. */
EXPORT Object* MakeClasses(int has_other_layout) {
  static Method pool_methods[] = {{"malloc", Malloc, kOneArgument, NULL}, {0}};
  static Method memory_methods[] = {{"free", Free, kNoArguments, NULL}, {0}};
  static Member members[] = {{"ptr", kUnsignedLongLong, offsetof(PooledMemory, first), 0, NULL},
                             {"size", kUnsignedLongLong, offsetof(PooledMemory, second), 0, NULL},
                             {0}};
  if (has_other_layout) {
    members[0].name = "size";
    members[1].name = "ptr";
  }
  Slot pool_slots[] = {{kMethodsSlot, pool_methods}, {0}};
  Slot memory_slots[] = {{kMethodsSlot, memory_methods},
                         {kMembersSlot, members},
                         {kDeallocSlot, (void*)PyObject_Free},
                         {0}};
  Spec pool = {"cupy.MemoryPool", 0, 0, kIsBaseType, pool_slots};
  Spec memory = {"cupy.PooledMemory", sizeof(PooledMemory), 0, 0, memory_slots};
  return Py_BuildValue("NN", PyType_FromSpec(&pool), PyType_FromSpec(&memory));
}

/* Python looks these up as it imports extension modules. */
EXPORT void* PyInit_memory_hook(void) { return NULL; }
EXPORT void* PyInit_core(void) { return NULL; }
