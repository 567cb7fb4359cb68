// What the core's test programs share. Each is a host of api.h, and exits with 0 if all its checks hold.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api.h"

#define CHECK(condition)                                                                         \
  do {                                                                                           \
    if (condition) break;                                                                        \
    fprintf(stderr, "%s:%d: not so: %s (events: %s)\n", __FILE__, __LINE__, #condition, events); \
    _exit(1);                                                                                    \
  } while (0)
#define NUMBERS(...) ((const int64_t[]){__VA_ARGS__})

// Sites that lie in no library, as Python's do.
static const site_id HERE = 255LL << MODULE_SHIFT | 1, THERE = 255LL << MODULE_SHIFT | 2;
static const int64_t MILLISECOND_NS = 1000000, HOUR_NS = 3600000000000, NONE = -1;
enum { MOST_THREADS = 8 };

// What the threads did, a letter each. Only the one that has the turn writes.
static char events[256];
static inline void note(char event) { events[strlen(events)] = event; }
static inline int happened(const char* expected) { return !strcmp(events, expected); }

static void (*program_step)(int thread);
static int steps_each = 1;

static void* run_thread(void* given) {
  int thread = (intptr_t)given;
  sched_enter(thread);
  for (int step = 0; step < steps_each; step++) {
    sched_begin_step(step);
    program_step(thread);
    sched_end_step();
  }
  sched_leave();
  return NULL;
}

static inline void run_trial(trial_settings settings, void (*step)(int thread)) {
  pthread_t ids[MOST_THREADS];
  memset(events, 0, sizeof events);
  program_step = step;
  // So that a busy machine costs no control.
  settings.spin_limit_ns = HOUR_NS;
  sched_begin(&settings);
  for (intptr_t i = 0; i < settings.thread_count; i++) CHECK(!pthread_create(&ids[i], NULL, run_thread, (void*)i));
  for (int i = 0; i < settings.thread_count; i++) pthread_join(ids[i], NULL);
  CHECK(sched_trial_record()->losses == 0);
}

// Two threads, 0 first, in a process that is the trial's own.
static inline trial_settings pair_with(preemption* stop) {
  static const int64_t order[] = {0, 1};
  return (trial_settings){
      .thread_count = 2, .order = order, .preemption_count = !!stop, .preemptions = stop, .owns_process = 1};
}
