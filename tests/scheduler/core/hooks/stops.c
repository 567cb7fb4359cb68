// A thread can be stopped at every instruction, and single steps change nothing that it computes.
#include "attached.h"

static uint64_t seed, results[2];

static void compute(int thread) { results[thread] = subject_compute(seed); }
static void add_plainly(int thread) { subject_add_plainly(); }
static void add_atomically(int thread) { subject_add_atomically(); }

static void check_steps_are_faithful(void) {
  static site_id walk[MAX_WALK];
  site_id point = first_point_of(compute);
  for (seed = 0; seed < 40; seed++) {
    preemption stop = {.site = point, .instructions = MAX_WALK, .walk = walk};
    run_trial(pair_with(&stop), compute);
    CHECK(stop.walked > 40 && results[0] == results[1]);
  }
  // A breakpoint finds what the steps did.
  site_id stepped_to = run_with_stop(compute, point, 30);
  preemption stop = {.site = point, .address = stepped_to};
  run_trial(pair_with(&stop), compute);
  CHECK(stepped_to && stop.parked_at == stepped_to && results[0] == results[1]);
}

static void check_only_plain_updates_get_lost(void) {
  int stops = 1, losses = 0;
  for (site_id point = first_point_of(add_plainly); run_with_stop(add_plainly, point, stops); stops++)
    losses += shared->plain == 1;
  CHECK(losses >= 1 && losses < stops - 2);
  stops = 1;
  for (site_id point = first_point_of(add_atomically); run_with_stop(add_atomically, point, stops); stops++)
    CHECK(shared->added == 2 && shared->compared == 2 && stops < 100);
  CHECK(stops > 8);
}

int main(int count, char** arguments) {
  attach(arguments[1]);
  check_steps_are_faithful();
  check_only_plain_updates_get_lost();
}
