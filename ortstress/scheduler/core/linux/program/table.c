// Wraps ORT's table of functions, in place, whether the program is linked to ORT or looks it up with dlsym.
#include "program.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OLDEST_MINOR = 16, MOST_ARGUMENTS = 12 };

typedef struct {
  void** (*get_api)(uint32_t version);
  const char* (*get_version)(void);
} api_base;
typedef const api_base* (*base_getter)(void);

void* real_calls[ORT_CALLS];
THREAD_LOCAL int call_depth;

#define CALL(name, since, form, handles) #name,
const char* const call_names[ORT_CALLS] = {
#include "ort_calls.h"
};
#undef CALL
#define CALL(name, since, form, handles) {since, handles},
static const struct {
  int16_t since, handle_mask;
} rows[ORT_CALLS] = {
#include "ort_calls.h"
};
#undef CALL

bool has_prefix(int function, const char* prefix) { return !strncmp(call_names[function], prefix, strlen(prefix)); }

// Every argument in the table is an integer or a pointer, and a function ignores those that it does not take.
#define FEW_PARAMETERS word a, word b, word c, word d, word e, word f
#define MANY_PARAMETERS FEW_PARAMETERS, word g, word h, word i, word j, word k, word l
#define FEW_ARGUMENTS a, b, c, d, e, f
#define MANY_ARGUMENTS FEW_ARGUMENTS, g, h, i, j, k, l

static word call_real(int function, const word* a) {
  word (*real)(MANY_PARAMETERS) = real_calls[function];
  return real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
}

static word call_counted(int function, const word* arguments) {
  if (!own_user || !is_run(function)) return call_real(function, arguments);
  int64_t began = now(CLOCK_THREAD_CPUTIME_ID);
  bool is_own = own_user->pid == getpid();
  __atomic_add_fetch(is_own ? &own_user->runs : &own_user->forked_calls, 1, __ATOMIC_RELAXED);
  word result = call_real(function, arguments);
  __atomic_add_fetch(&own_user->run_ns, now(CLOCK_THREAD_CPUTIME_ID) - began, __ATOMIC_RELAXED);
  return result;
}

// An asynchronous run is under way until its callback begins.
typedef struct {
  open_call call;
  void (*callback)(void*, word, word, word);
  void* argument;
} async_run;
enum { CALLBACK_ARGUMENT = 8, CALLBACKS_DATA = 9 };

static void end_async_run(async_run* run, word outputs, word count, word status) {
  async_run ended = *run;
  close_checked(&run->call, status, false);
  free(run);
  ended.callback(ended.argument, outputs, count, status);
}

static word call_checked(int function, word* arguments, uintptr_t returns_to) {
  open_call on_stack, *call = &on_stack;
  async_run* run = function == ORT_RunAsync ? malloc(sizeof *run) : NULL;
  if (run) {
    call = &run->call;
    run->callback = (void*)arguments[CALLBACK_ARGUMENT];
    run->argument = (void*)arguments[CALLBACKS_DATA];
    arguments[CALLBACK_ARGUMENT] = (word)end_async_run;
    arguments[CALLBACKS_DATA] = (word)run;
  }
  describe_call(call, function, rows[function].handle_mask, arguments, returns_to);
  step_before_call(call);
  if (is_run(function)) call->buffers = buffers_of_run(function, arguments, &call->buffer_count);
  open_checked(call);
  step_inside_call(call);
  if (!run) note_binding_call(function, arguments);
  void* released = kept_block = call->is_release ? (void*)arguments[0] : NULL;
  word result = call_real(function, arguments);
  bool was_kept = released && !kept_block;
  kept_block = NULL;
  if (!run || result) close_checked(call, result, was_kept);
  if (run && result) free(run);
  step_after_call(function);
  return result;
}

static word pass_call(int function, word* arguments, uintptr_t returns_to) {
  // ORT and its custom operators use the table too.
  if (call_depth || !mode) return call_real(function, arguments);
  if (mode == ONLY_COUNTS) return call_counted(function, arguments);
  call_depth++;
  if (mode == SCHEDULES_CALLS) return_from_runtime();
  word result = call_checked(function, arguments, returns_to);
  if (mode == SCHEDULES_CALLS) leave_for_runtime();
  call_depth--;
  if (me()) resume_listing(my_thread, returns_to);
  return result;
}

static __attribute__((noinline)) word pass_FEW(FEW_PARAMETERS, int function, void* returns_to) {
  return pass_call(function, (word[MOST_ARGUMENTS]){FEW_ARGUMENTS}, (uintptr_t)returns_to);
}

static __attribute__((noinline)) word pass_MANY(MANY_PARAMETERS, int function, void* returns_to) {
  return pass_call(function, (word[MOST_ARGUMENTS]){MANY_ARGUMENTS}, (uintptr_t)returns_to);
}

#define CALL(name, since, form, handles)                                           \
  static word wrap_##name(form##_PARAMETERS) {                                     \
    return pass_##form(form##_ARGUMENTS, ORT_##name, __builtin_return_address(0)); \
  }
#include "ort_calls.h"
#undef CALL
#define CALL(name, since, form, handles) wrap_##name,
static void* const wrappers[ORT_CALLS] = {
#include "ort_calls.h"
};

static void wrap_table(base_getter get_base) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static base_getter wrapped;
  if (!mode || __atomic_load_n(&wrapped, __ATOMIC_ACQUIRE) == get_base) return;
  Dl_info library;
  const char* version = get_base()->get_version();
  int minor = 0;
  sscanf(version, "1.%d", &minor);
  void** table = minor >= OLDEST_MINOR && dladdr((void*)get_base, &library) ? get_base()->get_api(OLDEST_MINOR) : NULL;
  pthread_mutex_lock(&lock);
  if (!table) {
    snprintf(exchange->result.problem, MAX_PATH, "its ORT is %.40s, and exec needs 1.%d or later", version, OLDEST_MINOR);
  } else if (wrapped && wrapped != get_base) {
    snprintf(exchange->result.problem, MAX_PATH, "it loads two copies of ORT into one process");
  } else if (!wrapped) {
    // Functions that are newer than ort_calls.h stay as they are.
    int count = 0;
    while (count < ORT_CALLS && rows[count].since <= minor) count++;
    uintptr_t page = (uintptr_t)table & -sysconf(_SC_PAGESIZE);
    if (mprotect((void*)page, (uintptr_t)(table + count) - page, PROT_READ | PROT_WRITE)) {
      snprintf(exchange->result.problem, MAX_PATH, "ORT's table cannot be written: %s", strerror(errno));
    } else {
      memcpy(real_calls, table, count * sizeof *table);
      reach_ort(library.dli_fname, version);
      memcpy(table, wrappers, count * sizeof *table);
      __atomic_store_n(&wrapped, get_base, __ATOMIC_RELEASE);
    }
  }
  pthread_mutex_unlock(&lock);
}

typedef void* (*symbol_finder)(void*, const char*);

static symbol_finder real_dlsym(void) {
  static const char* const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
  static symbol_finder found;
  for (size_t i = 0; !found && i < sizeof versions / sizeof *versions; i++)
    found = (symbol_finder)dlvsym(RTLD_NEXT, "dlsym", versions[i]);
  return found;
}

static const api_base* own_base_getter(void);

// The next library in the global order may not have it: Node and the JVM load their bindings apart.
static base_getter find_ort(void* caller) {
  Dl_info library;
  base_getter found = (base_getter)real_dlsym()(RTLD_NEXT, "OrtGetApiBase");
  void* handle = !found && dladdr(caller, &library) ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (handle) found = (base_getter)real_dlsym()(handle, "OrtGetApiBase");
  return found == own_base_getter ? NULL : found;
}

static const api_base* own_base_getter(void) {
  // Kept, since the loader's lock may be held by a thread that is parked.
  static base_getter found;
  start_program();
  if (!found) found = find_ort(__builtin_return_address(0));
  if (!found) return NULL;
  wrap_table(found);
  return found();
}
EXPORT const api_base* OrtGetApiBase(void) __attribute__((alias("own_base_getter")));

// Returns whether the name must stay unknown, as it would be without this library.
static __attribute__((noinline)) bool look_before_dlsym(void* handle, const char* name, void* caller) {
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT) attach_new_libraries();
  if (strcmp(name, "OrtGetApiBase")) return false;
  start_program();
  base_getter found = handle == RTLD_NEXT ? NULL : (base_getter)real_dlsym()(handle, name);
  if (found == own_base_getter) return !find_ort(caller);
  if (found) wrap_table(found);
  return false;
}

// The real one searches from its caller, so it must be reached by a jump.
#if defined(__clang__)
#define ENDS_IN_A_JUMP
#define JUMP __attribute__((musttail)) return
#else
#define ENDS_IN_A_JUMP __attribute__((optimize("O2")))
#define JUMP return
#endif

EXPORT ENDS_IN_A_JUMP void* dlsym(void* restrict handle, const char* restrict name) {
  if (look_before_dlsym(handle, name, __builtin_return_address(0))) name = "OrtGetApiBase (ORT is not loaded)";
  JUMP real_dlsym()(handle, name);
}
