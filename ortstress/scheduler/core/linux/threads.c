// Threads that controlled code starts. In a trial's own process they are adopted.
//
// A fork keeps no threads. So in a template, the process that trials are forked from, ORT's threads are
// held: their creation is only noted, and each trial starts them anew. ORT's pools allow that, since
// a caller does itself whatever work no pool thread takes.
#include "audit/audit.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_HELD_THREADS = 4096 };

typedef struct {
  void* (*function)(void*);
  void* argument;
  // Its slot in the scheduler, or -1, and the trial for which that holds.
  int slot;
  int64_t trial;
} start;

typedef struct {
  start start;
  // Its session's number. 0 for threads of the whole process.
  int64_t group;
  size_t stack_bytes;
  // 0 until it has been started. Its creator knows it by this record's address instead.
  pthread_t id;
  bool is_joined;
} held_thread;

bool adopts_threads;
struct thread_observer thread_observer;
// Touched only by a template's one thread, and by the thread that sets a trial up.
static held_thread held[MAX_HELD_THREADS];
static int held_count;
// -1 while threads start as usual.
static int64_t holding_group = -1;

static void* run_thread(void* given) {
  start own = *(start*)given;
  free(given);
  stacks_prepare_thread();
  if (own.slot >= 0 && own.trial == current_trial) {
    sched_leave_at_exit();
    enter(own.slot, false);
    if (thread_observer.started && me()) thread_observer.started(my_thread, own.function);
  }
  return own.function(own.argument);
}

static int start_thread(pthread_t* id, const pthread_attr_t* attributes, start wanted) {
  start* given = malloc(sizeof *given);
  if (!given) return EAGAIN;
  wanted.trial = current_trial;
  wanted.slot = adopts_threads ? reserve_thread(false) : -1;
  *given = wanted;
  // libc blocks every signal in there, and a fault on a watched page would then be fatal.
  suspend_watch();
  int status = pthread_create(id, attributes, run_thread, given);
  resume_watch();
  if (wanted.slot >= 0 && status) sched_cancel(wanted.slot);
  if (wanted.slot >= 0 && !status) threads[wanted.slot].id = *id;
  if (status) free(given);
  if (is_watching && me()) watch_point(my_thread, CALLS);
  return status;
}

static void start_held(held_thread* thread) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (thread->stack_bytes) pthread_attr_setstacksize(&attributes, thread->stack_bytes);
  if (start_thread(&thread->id, &attributes, thread->start)) thread->id = 0;
  pthread_attr_destroy(&attributes);
}

EXPORT void sched_hold_threads(int64_t group) { holding_group = group; }

EXPORT void sched_release_threads(int64_t adopts) {
  holding_group = -1;
  adopts_threads = adopts;
}

EXPORT void sched_start_held_threads(int64_t group) {
  for (held_thread* thread = held; thread < held + held_count; thread++)
    if (thread->group == group && !thread->id && !thread->is_joined) start_held(thread);
}

// A template that must wait may be waiting for them. It is no template after that, and finds that out.
void start_held_threads_free(void) {
  if (thread_observer.before_waiting) return thread_observer.before_waiting();
  int64_t group = holding_group;
  if (group < 0) return;
  holding_group = -1;
  sched_start_held_threads(0);
  sched_start_held_threads(group);
}

HOOK(int, pthread_create, pthread_t* id, const pthread_attr_t* attributes, void* (*function)(void*), void* argument) {
  start wanted = {function, argument, -1, 0};
  bool is_from_ort = site_of((uintptr_t)__builtin_return_address(0)) >> MODULE_SHIFT == ORT_MODULE;
  if (holding_group < 0 || !is_from_ort || held_count == MAX_HELD_THREADS) {
    if (thread_observer.before_start) thread_observer.before_start(is_from_ort);
    return start_thread(id, attributes, wanted);
  }
  if (thread_observer.held) thread_observer.held();
  held_thread* thread = &held[held_count++];
  *thread = (held_thread){.start = wanted, .group = holding_group};
  if (attributes) pthread_attr_getstacksize(attributes, &thread->stack_bytes);
  *id = (pthread_t)thread;
  return 0;
}

static sched_thread* started_thread(pthread_t id) {
  // From the end: a thread that was joined may have left its id to a later one.
  for (int i = thread_count - 1; i >= 0; i--)
    if (threads[i].id == id) return &threads[i];
  return NULL;
}

HOOK(int, pthread_join, pthread_t id, void** result) {
  held_thread* thread = (held_thread*)id;
  if (thread >= held && thread < held + MAX_HELD_THREADS) {
    thread->is_joined = true;
    if (!thread->id) return 0;
    id = thread->id;
  }
  sched_thread* joined = me() ? started_thread(id) : NULL;
  if (joined && joined->is_alive)
    await((wait_reason){.word = &joined->is_alive, .mask = -1, .value = 1, .joined = joined});
  if (is_watching && me()) watch_join();
  suspend_watch();
  // ORT may leave a session's destruction to Python's main thread, and the pool must get to run for that.
  int is_free = adopts_threads && !me();
  __atomic_add_fetch(&free_joiners, is_free, __ATOMIC_SEQ_CST);
  int status = real_pthread_join(id, result);
  __atomic_sub_fetch(&free_joiners, is_free, __ATOMIC_SEQ_CST);
  resume_watch();
  return status;
}

// ORT's pools seed their choice of queues with a hash of the thread's id, which is an address. The
// thread's number stands in, so that a schedule means the same in every process.
HOOK(size_t, _ZSt11_Hash_bytesPKvmm, const void* bytes, size_t size, size_t seed) {
  sched_thread* named = adopts_threads && size == sizeof(pthread_t) ? started_thread(*(pthread_t*)bytes) : NULL;
  if (!named || !named->id) return real__ZSt11_Hash_bytesPKvmm(bytes, size, seed);
  return (named->record.number + 1) * 0x9E3779B97F4A7C15ULL;
}

const hook_row thread_hooks[] = {ROW(pthread_create), ROW(pthread_join), ROW(_ZSt11_Hash_bytesPKvmm), {0}};
