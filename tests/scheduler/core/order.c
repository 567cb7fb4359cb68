// Threads run in the schedule's order, until a preemption sends one to the back.
#include "trials.h"

static void pass_three_points(int thread) {
  for (int i = 0; i < 3; i++) {
    sched_point(HERE);
    note('a' + thread);
  }
}

static int64_t lock[LOCK_WORDS];

static void pass_a_point_under_the_lock(int thread) {
  sched_lock(lock, THERE);
  note('a' + thread);
  sched_point(HERE);
  note('a' + thread);
  sched_unlock(lock, THERE);
}

int main(void) {
  sched_install();
  trial_settings settings = {.thread_count = 3, .order = NUMBERS(2, 0, 1)};
  run_trial(settings, pass_three_points);
  CHECK(happened("cccaaabbb"));

  preemption stops[] = {{.thread = 2, .site = HERE, .nth = 1}, {.thread = 0, .site = HERE, .nth = 2}, {.site = THERE}};
  settings.preemptions = stops;
  settings.preemption_count = 3;
  run_trial(settings, pass_three_points);
  CHECK(happened("caabbbcca"));
  CHECK(stops[0].parked_at == HERE && stops[1].parked_at == HERE && !stops[2].parked_at);

  preemption inside = {.site = HERE};
  run_trial(pair_with(&inside), pass_a_point_under_the_lock);
  CHECK(inside.parked_at && happened("aabb"));
}
