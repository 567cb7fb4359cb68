// A thread that spins on a lock whose holder is stopped gives way, with no loss of control.
#include "attached.h"

static void add(int thread) { subject_add_under_spin_lock(); }

int main(int count, char** arguments) {
  attach(arguments[1]);
  site_id point = first_point_of(add);
  // The second time, the pause gets a mark.
  for (int adopts = 0; adopts < 2; adopts++) {
    sched_release_threads(adopts);
    for (int stops = 1; run_with_stop(add, point, stops); stops++) CHECK(shared->guarded == 2);
    CHECK(sched_plant_marks() == adopts);
  }
}
