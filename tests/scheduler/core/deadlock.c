// Two threads that each wait for the other are reported to the host, and only under the schedule that has them so.
#include "trials.h"

static volatile int is_taken[2];

static void take(int lock, int rival) {
  while (is_taken[lock]) sched_wait_while(&is_taken[lock], 1, THERE, NONE, rival, 0);
  is_taken[lock] = 1;
}

static void take_both(int thread) {
  take(thread, !thread);
  note('a' + thread);
  sched_point(HERE);
  take(!thread, !thread);
  note('A' + thread);
  is_taken[0] = is_taken[1] = 0;
}

static preemption stop = {.site = HERE};

static void on_deadlock(void) {
  CHECK(stop.parked_at && happened("ab"));
  CHECK(sched_current() == NONE && sched_is_blocked(0) && sched_is_blocked(1));
  _exit(0);
}

int main(void) {
  sched_install();
  trial_settings settings = pair_with(NULL);
  settings.on_deadlock = on_deadlock;
  run_trial(settings, take_both);
  CHECK(happened("aAbB"));
  settings.preemptions = &stop;
  settings.preemption_count = 1;
  run_trial(settings, take_both);
  CHECK(!"the trial ended");
}
