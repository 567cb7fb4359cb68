// In a serial run the steps follow the sequence, whatever the order, and none overlaps another.
#include "trials.h"

static void step(int thread) {
  note('a' + thread);
  sched_point(HERE);
  note('A' + thread);
}

int main(void) {
  sched_install();
  preemption stop = {.thread = 1, .site = HERE};
  trial_settings settings = pair_with(&stop);
  settings.sequence = NUMBERS(1, 0, 0, 1, 0, 1);
  settings.sequence_length = 6;
  steps_each = 3;
  run_trial(settings, step);
  CHECK(stop.parked_at && happened("bBaAaAbBaAbB"));
}
