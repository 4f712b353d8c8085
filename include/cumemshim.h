/* The C API of cumemshim. There is nothing to link (but -ldl before glibc 2.34): each call looks
 * for the preloaded library, and without it returns -1 with errno set to ENOSYS. In a signal
 * handler that has interrupted the library's own work, each returns -1 with errno set to EDEADLK.
 */
#ifndef CUMEMSHIM_H
#define CUMEMSHIM_H

#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One GPU's figures in bytes. New fields are only ever added at the end. */
struct cumemshim_usage {
  uint64_t in_use;
  uint64_t reserved;
  uint64_t committed;
  uint64_t peak_in_use;
  uint64_t peak_reserved;
  uint64_t peak_committed;
  uint64_t budget;          /* 0 when there is none. */
  uint64_t framework_cache; /* Of reserved: what PyTorch keeps beside its live tensors. */
};

/* What the whole process did during a scope, over all its GPUs. New fields are only ever added at
 * the end. */
struct cumemshim_scope {
  uint64_t peak_in_use;
  uint64_t peak_increase; /* Above what was in use at its start. */
  int64_t net_change;
  uint64_t peak_committed;
};

/* Why the pressure callback is called. New fields are only ever added at the end. */
struct cumemshim_pressure {
  int device;  /* The CUDA ordinal, or -1 for pinned host memory. */
  int refused; /* 0 if the allocation succeeded, but crossed the warning line. */
  uint64_t requested;
  uint64_t shortfall; /* What would have to be freed; 0 if not refused, or not known. */
};

/* Returns non-zero if it freed something; a refused allocation is then tried again. */
typedef int (*cumemshim_pressure_callback)(const struct cumemshim_pressure* pressure, void* data);

#ifndef CUMEMSHIM_BUILDING_LIBRARY

static inline int cumemshim_find_(const char* name, void* function) {
  /* A null handle is RTLD_DEFAULT, a name that needs _GNU_SOURCE. */
  void* symbol = dlsym(NULL, name);
  if (!symbol) errno = ENOSYS;
  memcpy(function, &symbol, sizeof symbol);
  return symbol != NULL;
}

/* Writes a report of this moment. The extension picks the format, and %p, %r and %h are replaced,
 * as in CUMEMSHIM_REPORT; a null path prints to stderr. Returns 0, or -1 with errno set. */
static inline int cumemshim_write_report(const char* path) {
  int (*function)(const char*);
  return cumemshim_find_("cumemshim_write_report", &function) ? function(path) : -1;
}

/* Fills in `usage` for the GPU with this CUDA ordinal; pass sizeof *usage as `size`. Returns 0, or
 * -1 with errno set: ENODEV if CUDA has not started or has no such GPU. */
static inline int cumemshim_get_usage(int device, struct cumemshim_usage* usage, size_t size) {
  int (*function)(int, struct cumemshim_usage*, size_t);
  return cumemshim_find_("cumemshim_get_usage", &function) ? function(device, usage, size) : -1;
}

/* Lets the program drop its caches when memory runs low or out. The callback runs on the thread
 * that is allocating, inside its call but outside the driver, and may free memory. It replaces any
 * earlier one; null removes it. Returns 0, or -1 with errno set. */
static inline int cumemshim_set_pressure_callback(cumemshim_pressure_callback callback,
                                                  void* data) {
  int (*function)(cumemshim_pressure_callback, void*);
  return cumemshim_find_("cumemshim_set_pressure_callback", &function) ? function(callback, data)
                                                                       : -1;
}

/* Begins a scope that the report lists by this name. Scopes may nest and overlap, and may begin
 * before CUDA has started. Returns its number, or -1 with errno set. */
static inline int64_t cumemshim_begin_scope(const char* name) {
  int64_t (*function)(const char*);
  return cumemshim_find_("cumemshim_begin_scope", &function) ? function(name) : -1;
}

/* Ends it, from any thread, and fills in `scope` unless that is null; pass sizeof *scope as `size`.
 * Returns 0, or -1 with errno set: EINVAL if no such scope is open. */
static inline int cumemshim_end_scope(int64_t number, struct cumemshim_scope* scope, size_t size) {
  int (*function)(int64_t, struct cumemshim_scope*, size_t);
  return cumemshim_find_("cumemshim_end_scope", &function) ? function(number, scope, size) : -1;
}

/* Begins a stretch, such as one test, that must free what it allocates. Returns its number, or -1
 * with errno set. */
static inline int64_t cumemshim_begin_leak_check(void) {
  int64_t (*function)(void);
  return cumemshim_find_("cumemshim_begin_leak_check", &function) ? function() : -1;
}

/* Ends it, and describes the leaks in `text`, in as many whole lines as fit; `text` may be null.
 * What the exit report would retain or suppress is no leak. Returns the number of call sites that
 * leaked, or -1 with errno set: EINVAL if no such check is open. */
static inline int64_t cumemshim_end_leak_check(int64_t number, char* text, size_t size) {
  int64_t (*function)(int64_t, char*, size_t);
  return cumemshim_find_("cumemshim_end_leak_check", &function) ? function(number, text, size) : -1;
}

/* Says that the program has warmed up, so that nothing it has made so far counts as growth. The
 * latest call counts. Returns 0, or -1 with errno set. */
static inline int cumemshim_end_warm_up(void) {
  int (*function)(void);
  return cumemshim_find_("cumemshim_end_warm_up", &function) ? function() : -1;
}

/* Reads a size such as "4GiB" as the settings do. Returns its bytes, or -1 with errno set. */
static inline int64_t cumemshim_parse_size(const char* text) {
  int64_t (*function)(const char*);
  return cumemshim_find_("cumemshim_parse_size", &function) ? function(text) : -1;
}

/* The next three let a pool of the program's own declare its blocks, so that they are in use, can
 * leak and can grow, and the rest of the pool is idle. They are called often, so each looks for the
 * preload only once, and without it does nothing. They leave errno alone. */

/* Looks a function up, and keeps the answer in `cache`. Threads that race store the same value. */
static inline void* cumemshim_find_once_(const char* name, void** cache) {
  void* symbol = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (!symbol) {
    const int saved = errno;
    symbol = dlsym(NULL, name);
    errno = saved;
    if (!symbol) symbol = cache;
    __atomic_store_n(cache, symbol, __ATOMIC_RELAXED);
  }
  return symbol == (void*)cache ? NULL : symbol;
}

/* Call this with 1 before the pool takes device memory from CUDA, and with 0 afterwards, on the
 * same thread. */
static inline void cumemshim_pool_growing(int is_growing) {
  static void* cache;
  void* const symbol = cumemshim_find_once_("cumemshim_pool_growing", &cache);
  void (*function)(int);
  memcpy(&function, &symbol, sizeof symbol);
  if (symbol) function(is_growing);
}

/* Call this when the pool has handed out a block of that memory. */
static inline void cumemshim_pool_allocated(const void* block, size_t size) {
  static void* cache;
  void* const symbol = cumemshim_find_once_("cumemshim_pool_allocated", &cache);
  void (*function)(const void*, size_t);
  memcpy(&function, &symbol, sizeof symbol);
  if (symbol) function(block, size);
}

/* Call this before the pool can hand the block out again. Blocks that are still in memory that the
 * pool gives back to CUDA go with it, as an arena's do. */
static inline void cumemshim_pool_freed(const void* block) {
  static void* cache;
  void* const symbol = cumemshim_find_once_("cumemshim_pool_freed", &cache);
  void (*function)(const void*);
  memcpy(&function, &symbol, sizeof symbol);
  if (symbol) function(block);
}

#endif /* CUMEMSHIM_BUILDING_LIBRARY */

#ifdef __cplusplus
}

#ifndef CUMEMSHIM_BUILDING_LIBRARY
namespace cumemshim {

/* A scope that ends with its block. Without the preload it does nothing. It leaves errno alone. */
class Scope {
 public:
  explicit Scope(const char* name) {
    const int saved = errno;
    number_ = cumemshim_begin_scope(name);
    errno = saved;
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { End(); }

  /* Ends it now, unless it has ended. The figures are zero without the preload. */
  const cumemshim_scope& End() {
    if (number_ > 0) cumemshim_end_scope(number_, &figures_, sizeof figures_);
    number_ = -1;
    return figures_;
  }

 private:
  int64_t number_;
  cumemshim_scope figures_{};
};

}  // namespace cumemshim
#endif /* CUMEMSHIM_BUILDING_LIBRARY */
#endif /* __cplusplus */

#endif /* CUMEMSHIM_H */
