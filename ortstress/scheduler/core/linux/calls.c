// Hooks that are points and little else: the allocator, the clock and the GIL.
#include "audit/audit.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

// No hook here has a floating-point argument, and each passes on as many integers as any takes.
#define ARGUMENTS uintptr_t a, uintptr_t b, uintptr_t c

// A free thread comes this way millions of times a second, and is spared the call.
#define POINT(kind) (me() ? point(CALLER, kind) : (void)0)

// In an audit, blocks come from its own heap, which knows their age.
#define ALLOCATOR(name, size, alignment)                           \
  HOOK(void*, name, ARGUMENTS) {                                   \
    POINT(ALLOCATES);                                              \
    void* block = is_auditing ? heap_take(size, alignment) : NULL; \
    return block ? block : real_##name(a, b, c);                   \
  }
ALLOCATOR(malloc, a, 0)
ALLOCATOR(calloc, b&& a > SIZE_MAX / b ? SIZE_MAX : a * b, 0)  // that heap never reuses memory, so it is zero
ALLOCATOR(aligned_alloc, b, a)
ALLOCATOR(memalign, b, a)
// Every form of operator new.
ALLOCATOR(_Znwm, a, 0)
ALLOCATOR(_Znam, a, 0)
ALLOCATOR(_ZnwmRKSt9nothrow_t, a, 0)
ALLOCATOR(_ZnamRKSt9nothrow_t, a, 0)
ALLOCATOR(_ZnwmSt11align_val_t, a, b)
ALLOCATOR(_ZnamSt11align_val_t, a, b)
ALLOCATOR(_ZnwmSt11align_val_tRKSt9nothrow_t, a, b)
ALLOCATOR(_ZnamSt11align_val_tRKSt9nothrow_t, a, b)

HOOK(int, posix_memalign, void** block, size_t alignment, size_t size) {
  POINT(ALLOCATES);
  void* taken = is_auditing ? heap_take(size, alignment) : NULL;
  if (!taken) return real_posix_memalign(block, alignment, size);
  *block = taken;
  return 0;
}

HOOK(void*, mmap, void* address, size_t size, int protection, int flags, int file, off_t offset) {
  void* mapped = real_mmap(address, size, protection, flags, file, offset);
  if (is_auditing && mapped != MAP_FAILED && protection == (PROT_READ | PROT_WRITE)) watch_mapping(mapped, size);
  return mapped;
}

HOOK(int, munmap, void* address, size_t size) {
  if (is_auditing) forget_mapping(address, size);
  return real_munmap(address, size);
}

const hook_row allocator_hooks[] = {ROW(malloc),
                                    ROW(calloc),
                                    ROW(aligned_alloc),
                                    ROW(memalign),
                                    ROW(posix_memalign),
                                    ROW(mmap),
                                    ROW(munmap),
                                    ROW(_Znwm),
                                    ROW(_Znam),
                                    ROW(_ZnwmRKSt9nothrow_t),
                                    ROW(_ZnamRKSt9nothrow_t),
                                    ROW(_ZnwmSt11align_val_t),
                                    ROW(_ZnamSt11align_val_t),
                                    ROW(_ZnwmSt11align_val_tRKSt9nothrow_t),
                                    ROW(_ZnamSt11align_val_tRKSt9nothrow_t),
                                    {0}};

THREAD_LOCAL void* kept_block;

#define RELEASER(name)                                                        \
  HOOK(void, name, void* block, uintptr_t b, uintptr_t c) {                   \
    site_id site = CALLER;                                                    \
    if (site) point(site, ALLOCATES);                                         \
    if (block == kept_block && block) return (void)(kept_block = NULL);       \
    if (!is_auditing || !heap_release(block, site)) real_##name(block, b, c); \
  }
RELEASER(free)
// Every form of operator delete. libstdc++'s end in `free`, but those of an allocator such as tcmalloc do not.
RELEASER(_ZdlPv)
RELEASER(_ZdlPvm)
RELEASER(_ZdlPvRKSt9nothrow_t)
RELEASER(_ZdlPvSt11align_val_t)
RELEASER(_ZdlPvmSt11align_val_t)
RELEASER(_ZdlPvSt11align_val_tRKSt9nothrow_t)
RELEASER(_ZdaPv)
RELEASER(_ZdaPvm)
RELEASER(_ZdaPvRKSt9nothrow_t)
RELEASER(_ZdaPvSt11align_val_t)
RELEASER(_ZdaPvmSt11align_val_t)
RELEASER(_ZdaPvSt11align_val_tRKSt9nothrow_t)

HOOK(void*, realloc, void* block, size_t size) {
  site_id site = CALLER;
  point(site, ALLOCATES);
  if (!is_auditing || !(heap_owns(block) || (site && !block))) return real_realloc(block, size);
  void* moved = heap_take(size, 0);
  if (!moved) moved = real_realloc(NULL, size);
  if (moved && block) {
    memcpy(moved, block, size < heap_size_of(block) ? size : heap_size_of(block));
    heap_release(block, site);
  }
  return moved;
}

HOOK(size_t, malloc_usable_size, void* block) {
  return heap_owns(block) ? heap_size_of(block) : real_malloc_usable_size(block);
}

const hook_row release_hooks[] = {ROW(free),
                                  ROW(_ZdlPv),
                                  ROW(_ZdlPvm),
                                  ROW(_ZdlPvRKSt9nothrow_t),
                                  ROW(_ZdlPvSt11align_val_t),
                                  ROW(_ZdlPvmSt11align_val_t),
                                  ROW(_ZdlPvSt11align_val_tRKSt9nothrow_t),
                                  ROW(_ZdaPv),
                                  ROW(_ZdaPvm),
                                  ROW(_ZdaPvRKSt9nothrow_t),
                                  ROW(_ZdaPvSt11align_val_t),
                                  ROW(_ZdaPvmSt11align_val_t),
                                  ROW(_ZdaPvSt11align_val_tRKSt9nothrow_t),
                                  ROW(realloc),
                                  ROW(malloc_usable_size),
                                  {0}};

#define PLAIN_POINT(name, kind)      \
  HOOK(uintptr_t, name, ARGUMENTS) { \
    POINT(kind);                     \
    IN_RUNTIME;                      \
    return real_##name(a, b, c);     \
  }
PLAIN_POINT(PyEval_SaveThread, CALLS)
PLAIN_POINT(PyEval_AcquireThread, TAKES_GIL)
PLAIN_POINT(PyGILState_Ensure, TAKES_GIL)

// What a library holds while it works without the GIL, it still holds here. ORT's own state is left to the audit.
HOOK(void, PyEval_RestoreThread, void* thread_state) {
  site_id site = CALLER;
  if (site >> MODULE_SHIFT != ORT_MODULE && !is_muted) point_before_taking_gil();
  point(site, TAKES_GIL);
  IN_RUNTIME;
  real_PyEval_RestoreThread(thread_state);
}

const hook_row gil_hooks[] = {ROW(PyEval_RestoreThread), {0}};

// By clock: its reading when it was stopped, or 0 if it goes on.
static int64_t stopped_at[CLOCK_BOOTTIME + 1];
static bool is_stopped(clockid_t clock) { return clock >= 0 && clock <= CLOCK_BOOTTIME && stopped_at[clock]; }

void stop_real_clock(void) {
  for (clockid_t clock = 0; clock <= CLOCK_BOOTTIME; clock++)
    if (clock != CLOCK_PROCESS_CPUTIME_ID && clock != CLOCK_THREAD_CPUTIME_ID) stopped_at[clock] = now(clock);
}

// Controlled code sees the time that the trial has skipped, or a wait that ended early would begin again.
int64_t native_now(clockid_t clock) {
  if (me() && is_stopped(clock)) return stopped_at[clock] + sched_read_clock();
  return now(clock) + (me() && settings.owns_process ? clock_ns : 0);
}

HOOK(int64_t, _ZNSt6chrono3_V212steady_clock3nowEv, void) {
  POINT(CALLS);
  return native_now(CLOCK_MONOTONIC);
}

HOOK(int, clock_gettime, clockid_t clock, struct timespec* time) {
  bool is_shifted = me() && settings.owns_process && (clock == CLOCK_MONOTONIC || clock == CLOCK_REALTIME);
  if (!is_shifted && !(me() && is_stopped(clock))) return real_clock_gettime(clock, time);
  int64_t shifted = native_now(clock);
  *time = (struct timespec){shifted / SECOND, shifted % SECOND};
  return 0;
}

// ORT's Run takes another path once some seconds have passed, even with telemetry off. An audit is slow, and
// what it lists must not depend on how slow, so ORT's wall clock is slowed too.
enum { AUDIT_SLOWDOWN = 1000 };
static int64_t slow_since;
EXPORT void audit_slow_clock(void) { slow_since = now(CLOCK_REALTIME); }

HOOK(int64_t, _ZNSt6chrono3_V212system_clock3nowEv, void) {
  site_id site = CALLER;
  if (site) point(site, CALLS);
  // ORT's wall clock is never shifted, so that a trace's times stay true.
  if (site >> MODULE_SHIFT != ORT_MODULE) return native_now(CLOCK_REALTIME);
  int64_t time = now(CLOCK_REALTIME);
  return slow_since ? slow_since + (time - slow_since) / AUDIT_SLOWDOWN : time;
}

// No point. It counts a thread's destructors in the loader's records, which an audit would take for the program's.
HOOK(int, __cxa_thread_atexit, ARGUMENTS) {
  IN_RUNTIME;
  return real___cxa_thread_atexit(a, b, c);
}

const hook_row call_hooks[] = {ROW(__cxa_thread_atexit),
                               ROW(_ZNSt6chrono3_V212system_clock3nowEv),
                               ROW(_ZNSt6chrono3_V212steady_clock3nowEv),
                               ROW(clock_gettime),
                               ROW(PyEval_SaveThread),
                               ROW(PyEval_RestoreThread),
                               ROW(PyEval_AcquireThread),
                               ROW(PyGILState_Ensure),
                               {0}};
