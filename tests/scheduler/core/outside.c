// While a thread is in a call that blocks on the outside, the others run. It comes back only when they cannot.
#include "trials.h"

static int ends[2];

static void read_or_write(int thread) {
  char letter = 'x';
  note('a' + thread);
  if (thread == 0) {
    sched_begin_outside();
    ssize_t size = read(ends[0], &letter, 1);
    sched_end_outside();
    CHECK(size == 1);
    return note(letter);
  }
  CHECK(write(ends[1], "r", 1) == 1);
  for (int i = 0; i < 1000; i++) sched_point(HERE);
  note('B');
}

int main(void) {
  CHECK(!pipe(ends));
  sched_install();
  run_trial(pair_with(NULL), read_or_write);
  trial_record* record = sched_trial_record();
  int comebacks = 0;
  for (int i = 0; i < record->choice_count; i++) comebacks += record->choices[i].kind == WHO_COMES_BACK;
  CHECK(happened("abBr") && comebacks == 1 && record->used_real_time);
}
