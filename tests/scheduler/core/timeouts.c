// A timeout expires only when no thread can run, and takes no real time. These would take hours.
#include "trials.h"

static volatile int word;

static void sleep_for_hours(int thread) {
  CHECK(!sched_wait_while(&word, 0, HERE, (2 - thread) * HOUR_NS, NONE, SLEEPS));
  note('a' + thread);
}

static void set_or_await(int thread) {
  if (thread == 1) return note(sched_wait_while(&word, 0, THERE, HOUR_NS, NONE, 0) ? 'w' : 't');
  sched_point(HERE);
  word = 1;
  note('s');
}

int main(void) {
  sched_install();
  run_trial(pair_with(NULL), sleep_for_hours);
  CHECK(happened("ba") && sched_peek_clock() / HOUR_NS == 2 && !sched_trial_record()->used_real_time);

  preemption brief = {.site = HERE};
  run_trial(pair_with(&brief), set_or_await);
  CHECK(happened("sw") && brief.could_wait && sched_peek_clock() < HOUR_NS);

  // A preemption may last as long as the other thread's timeout.
  word = 0;
  preemption lasting = {.site = HERE, .timeouts = 1};
  run_trial(pair_with(&lasting), set_or_await);
  CHECK(happened("ts") && sched_peek_clock() >= HOUR_NS && sched_record(1)->early_timeouts == 1);
}
