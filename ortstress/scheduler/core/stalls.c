// What keeps a parked actor from running, and what happens when none can: a timeout, or a deadlock.
#include "core.h"

#include <stdio.h>
#include <unistd.h>

// A thread that wakes on a timer for ever would hide a deadlock of the others. After this many
// timeouts in one trial, it is no longer expected to help.
enum { HOPEFUL_TIMEOUTS = 1000 };

// Guarded by `baton_lock`. Virtual time moves only when a timeout runs out.
static int64_t virtual_now, timeouts;

void forget_stalls(void) { virtual_now = timeouts = 0; }

void start_timeout(actor* self) {
  self->timed_out = false;
  if (!self->waits.timeout_ns) return;
  self->real_deadline = now(CLOCK_MONOTONIC) + self->waits.timeout_ns;
  self->virtual_deadline = virtual_now + self->waits.timeout_ns;
}

static bool is_blocked(actor* a) {
  return a->waits.word && (*a->waits.word & a->waits.mask) == a->waits.value && !a->timed_out;
}

static actor* gil_holder_against(actor* a) {
  for (int i = 0; a->waits.needs_gil && i < actor_count; i++)
    if (&actors[i] != a && actors[i].state == PARKED && actors[i].holds_gil) return &actors[i];
  return NULL;
}

bool can_go(actor* a) { return !is_blocked(a) && !gil_holder_against(a); }

static bool awaits_time(actor* a) { return a->state == PARKED && a->waits.timeout_ns && is_blocked(a); }

bool awaits_time_or_notice(void) {
  for (actor* a = actors; a < actors + actor_count; a++)
    if (awaits_time(a) || (a->state == PARKED && a->waits.condition)) return true;
  return false;
}

// The actor that must act before this one can, if that is known.
static actor* blocker_of(actor* a) {
  if (a->state != PARKED) return NULL;
  if (!is_blocked(a)) return gil_holder_against(a);
  if (a->waits.timeout_ns) return NULL;
  if (a->waits.mutex) return actor_with_tid(a->waits.mutex->__data.__owner);
  int holder = a->waits.holder ? *a->waits.holder : 0;
  return holder > 0 && holder <= actor_count ? &actors[holder - 1] : a->waits.joined;
}

static const char* awaited_thing(actor* a) {
  if (!is_blocked(a)) return "gil";
  if (a->waits.mutex) return "mutex";
  return a->waits.joined ? "join" : "lock";
}

static bool is_deadlocked(actor* start) {
  actor* a = blocker_of(start);
  for (int hops = 0; a && a != start && a->state != FINISHED && hops < actor_count; hops++) a = blocker_of(a);
  return a && (a == start || a->state == FINISHED);
}

// engine/postmortem.py reads these lines.
static void exit_in_deadlock(void) {
  for (actor* waiter = actors; waiter < actors + actor_count; waiter++) {
    actor* holder = blocker_of(waiter);
    if (holder)
      dprintf(2, "ortstress-deadlock %d %s %d %ld\n", waiter->index, awaited_thing(waiter), holder->index,
              waiter->site);
  }
  raise(SIGUSR1);  // writes every thread's stack
  _exit(DEADLOCK_STATUS);
}

// No actor can do any work. Only now may a timeout run out, so that stopping a thread never causes one.
void resolve_stall(void) {
  actor* earliest = NULL;
  bool is_any_adrift = false, is_any_timed = false;
  for (actor* a = actors; a < actors + actor_count; a++) is_any_adrift |= a->state == ADRIFT;
  for (actor* a = actors; a < actors + actor_count; a++) {
    if (!awaits_time(a)) continue;
    is_any_timed |= a->waits.is_virtual;
    // A thread that is adrift may be doing, in real time, just what is awaited.
    bool is_due = (a->waits.is_virtual && !is_any_adrift) || now(CLOCK_MONOTONIC) >= a->real_deadline;
    if (is_due && (!earliest || a->virtual_deadline < earliest->virtual_deadline)) earliest = a;
  }
  // Any thread may release a lock of Python's, so one that may yet wake could undo a cycle of those.
  bool may_be_undone = is_any_adrift || (is_any_timed && timeouts < HOPEFUL_TIMEOUTS);
  for (actor* a = actors; a < actors + program_threads; a++)
    for (actor *link = a, *next; link && (next = blocker_of(link)); link = next) {
      if (is_deadlocked(link)) {
        if (link->waits.holder && may_be_undone) break;
        exit_in_deadlock();
      }
    }
  if (!earliest) return;
  earliest->timed_out = true;
  timeouts++;
  if (earliest->virtual_deadline > virtual_now) virtual_now = earliest->virtual_deadline;
}
