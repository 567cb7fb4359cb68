// One schedule always gives the same choices, and another gives others.
#include "trials.h"

static volatile int never;

static void work_and_sleep(int thread) {
  for (int i = 0; i < 3; i++) {
    sched_point(HERE);
    note('a' + thread);
    sched_wait_while(&never, 0, THERE, (thread + 2) * MILLISECOND_NS, NONE, SLEEPS);
  }
}

static int64_t digest_with_stop_of(int thread) {
  preemption stop = {.thread = thread, .site = HERE, .timeouts = 1};
  trial_settings settings = pair_with(&stop);
  settings.thread_count = 4;
  settings.order = NUMBERS(3, 1, 0, 2);
  run_trial(settings, work_and_sleep);
  CHECK(strlen(events) == 12 && !sched_trial_record()->used_real_time);
  return sched_trial_record()->digest;
}

int main(void) {
  sched_install();
  int64_t digest = digest_with_stop_of(1);
  char first_events[sizeof events];
  strcpy(first_events, events);
  for (int i = 0; i < 20; i++) CHECK(digest_with_stop_of(1) == digest && happened(first_events));
  CHECK(digest_with_stop_of(3) != digest);
}
