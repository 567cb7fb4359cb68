// For the programs that take control of subject.c. Each is given that library's path.
#include "../trials.h"
#include "subject.h"

static counters* shared;

static inline void attach(const char* path) {
  // So that an emulator which ignores the size that it was asked for does not pass for one that gave it.
  CHECK(!getenv("PAGE_SIZE") || atol(getenv("PAGE_SIZE")) == sysconf(_SC_PAGESIZE));
  CHECK(sched_has_hooks() && !sched_attach(path));
  sched_install();
  shared = subject_counters();
}

// The point with which a step's function begins.
static inline site_id first_point_of(void (*step)(int thread)) {
  trial_settings settings = pair_with(NULL);
  settings.is_survey = 1;
  run_trial(settings, step);
  CHECK(sched_record(0)->points > 1 && sched_record(0)->sites[1] >> MODULE_SHIFT == 1);
  return sched_record(0)->sites[1];
}

// Stops thread 0 so many instructions after the point. Returns where, or 0 if its step ended before that.
static inline site_id run_with_stop(void (*step)(int thread), site_id point, int instructions) {
  preemption stop = {.site = point, .instructions = instructions};
  *shared = (counters){0};
  run_trial(pair_with(&stop), step);
  return stop.parked_at;
}
