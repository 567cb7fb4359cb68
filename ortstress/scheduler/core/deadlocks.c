// Proves a deadlock from who holds what, and ends a trial that has one.
#include "core.h"

#include <stdio.h>
#include <unistd.h>

static sched_thread* lasting_blocker_of(sched_thread* thread) {
  return awaits_time(thread) ? NULL : blocker_of(thread);
}

static const char* awaited_thing(sched_thread* thread) {
  if (!is_blocked(thread)) return "gil";
  if (thread->waits.owner_id) return "mutex";
  return thread->waits.joined ? "join" : "lock";
}

// engine/postmortem.py reads these lines.
static void exit_with_stacks(void) {
  FOR_EACH_THREAD(thread) {
    sched_thread* holder = lasting_blocker_of(thread);
    if (holder)
      dprintf(2, "ortstress-deadlock %d %s %d %lld\n", (int)thread->record.number, awaited_thing(thread),
              (int)holder->record.number, (long long)thread->site);
  }
  write_stacks();
  _exit(DEADLOCK_STATUS);
}

void end_in_deadlock(void) {
  if (observer.deadlock) observer.deadlock();
  FOR_EACH_THREAD(thread) {
    if (thread->state == PARKED && thread->holds_gil) exit_with_stacks();  // the host could not run
  }
  if (!settings.on_deadlock) exit_with_stacks();
  phase = DEADLOCKED;
}

void report_deadlock(void) {
  ((void (*)(void))settings.on_deadlock)();
  exit_with_stacks();
}

// Follows the holders from a thread. Returns the first of a cycle, or one that waits for a finished thread.
static sched_thread* stuck_behind(sched_thread* thread) {
  for (int hops = 0; hops < thread_count; hops++) {
    sched_thread* blocker = lasting_blocker_of(thread);
    if (!blocker) return NULL;
    if (blocker->state == FINISHED) break;
    thread = blocker;
  }
  return thread;
}

// Any thread may release a lock of Python's, and some code waits for a signal that way. So while others may yet
// act, only a mutex is proof. A cycle of two or more is too, when the outside would keep the trial open for ever.
void end_if_owners_deadlock(bool outside_is_busy) {
  for (sched_thread* thread = threads; thread < threads + program_threads; thread++) {
    sched_thread* stuck = stuck_behind(thread);
    if (!stuck) continue;
    sched_thread* holder = is_blocked(stuck) ? stuck->waits.holder : NULL;
    if (!holder) exit_with_stacks();
    if (outside_is_busy && holder != stuck && holder->is_alive) return end_in_deadlock();
  }
}
