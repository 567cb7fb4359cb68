// What happens when no thread can run. In this order: a thread comes back from the outside; a thread that stood
// still goes on; a timer expires; or it is a deadlock.
//
// Real time only bounds how long the outside is waited for. The record says when that bound was met.
#include "core.h"

#include <stddef.h>

// How long a thread that is ready waits for an earlier one to come back too, so that their order repeats.
enum { ORDER_PATIENCE_NS = 250 * MILLISECOND };
// How long a preempted thread, or a rest, waits for the others to come back. The outside may be waiting for it.
static const int64_t HOLD_PATIENCE_NS = 2LL * SECOND;
// A stall that lasts looks at other processes only this often, since that takes a while.
enum { FRESH_STALL_NS = 20 * MILLISECOND, LOOK_AGAIN_NS = 10 * MILLISECOND };

// What `look_outside` says in the present stall, or -1 if it has not been asked.
static int outside;

static int outside_now(void) {
  static int last;
  static int64_t busy_since, last_look;
  if (outside >= 0) return outside;
  // In a shared process there are threads of other trials, and children are not hooked into.
  if (!settings.owns_process) return outside = 0;
  int64_t time = now(CLOCK_MONOTONIC);
  if (last && time - busy_since > FRESH_STALL_NS && time - last_look < LOOK_AGAIN_NS) return outside = last;
  if (!last || time - last_look > FRESH_STALL_NS) busy_since = time;
  last_look = time;
  return outside = last = look_outside();
}

// Whether the outside may end this wait by itself.
static bool is_pending(sched_thread* thread) {
  if (!awaits_outside(thread)) return false;
  outside_party party = thread->waits.party(thread->waits.subject);
  return party == ANYONE || (party == A_CHILD && outside_now() & CHILDREN_AT_WORK);
}

static bool is_ready(sched_thread* thread) {
  return awaits_outside(thread) && thread->waits.is_ready(thread->waits.subject);
}

static sched_thread* first_that(bool (*test)(sched_thread*)) {
  sched_thread* first = NULL;
  FOR_EACH_THREAD(thread) {
    if ((!first || thread->priority < first->priority) && test(thread)) first = thread;
  }
  return first;
}

static bool is_worth_waiting_for(sched_thread* thread) {
  bool has_time = stalled_ns - thread->began_stalled_ns < ORDER_PATIENCE_NS;
  return thread->is_calling && has_time && !(awaits_time(thread) && is_really_due(thread)) && is_pending(thread);
}

// Returns whether any is ready, even if it has to wait for an earlier one.
static bool let_one_come_back(void) {
  sched_thread* ready = first_that(is_ready);
  if (!ready) return false;
  sched_thread* earlier = settings.is_parallel ? NULL : first_that(is_worth_waiting_for);
  if (earlier && earlier->priority < ready->priority) return true;
  record.used_real_time |= ready->waits.party(ready->waits.subject) != THIS_PROCESS;
  record_choice(WHO_COMES_BACK, ready, awaits_outside);
  ready->is_back = true;
  return true;
}

static bool is_uncontrolled(sched_thread* thread) {
  bool is_due_later = phase == SETTING_UP && thread->slot < program_threads;
  return thread->state == UNCONTROLLED || (thread->state == ABSENT && !is_due_later);
}

static bool is_in_call(sched_thread* thread) { return thread->is_calling && !(thread->waits.flags & IDLES); }

// Whether some call waits, and for more than the thread that stands still.
static bool does_a_call_wait(sched_thread* held) {
  FOR_EACH_THREAD(thread) {
    if (is_in_call(thread) && is_blocked(thread) && blocker_of(thread) != held) return true;
  }
  return false;
}

// A started thread's timer is often a watchdog over a call. It fires in a hold only if time must pass anyway.
static bool may_expire_in_hold(sched_thread* thread, sched_thread* held) {
  bool sleeps = thread->waits.flags & SLEEPS;
  if (thread->waits.flags & YIELDS) return false;
  if (held->hold.state == RESTING) return is_at_work(thread) && (sleeps || held->hold.timers == ALL_TIMERS);
  if (thread->is_calling || (sleeps && thread->was_started_by_call)) return true;
  return does_a_call_wait(held) || !first_that(is_in_call);
}

static sched_thread* earliest_timer(sched_thread* held, bool only_really_due) {
  sched_thread* earliest = NULL;
  FOR_EACH_THREAD(thread) {
    if (!awaits_time(thread) || (earliest && thread->deadline >= earliest->deadline)) continue;
    if ((!held || may_expire_in_hold(thread, held)) && (!only_really_due || is_really_due(thread))) earliest = thread;
  }
  return earliest;
}

static void end_hold(sched_thread* thread) {
  if (thread->hold.cause) thread->hold.cause->could_wait = settings.owns_process && earliest_timer(thread, false);
  thread->hold.state = NOT_HELD;
}

static bool is_held(sched_thread* thread) { return thread->state == PARKED && thread->hold.state == HELD; }
static bool is_resting(sched_thread* thread) { return thread->state == PARKED && thread->hold.state == RESTING; }

// It never overtakes one that was preempted before it.
bool begin_hold(sched_thread* thread) {
  bool has_timer = settings.owns_process && thread->hold.timeouts && earliest_timer(thread, false);
  if (thread->holds_gil || !(has_timer || first_that(awaits_outside) || first_that(is_held))) {
    end_hold(thread);
    return false;
  }
  thread->hold.state = HELD;
  thread->hold.began_stalled_ns = stalled_ns;
  return true;
}

// Whether work that the held thread should wait for is under way outside.
static bool is_work_outside(sched_thread* held) {
  bool counts_started_threads = held->hold.state == RESTING ? held->hold.timers : does_a_call_wait(held);
  FOR_EACH_THREAD(thread) {
    if ((thread->is_calling || (counts_started_threads && is_at_work(thread))) && is_pending(thread)) return true;
  }
  sched_thread* timer = held->hold.timeouts ? earliest_timer(held, false) : NULL;
  return timer && timer->waits.flags & SLEEPS && outside_now() & CHILDREN_AT_WORK;
}

// Asked last before time passes, since the outside may have acted and come to rest while it was looked at.
static bool is_still_a_stall(void) {
  if (let_one_come_back()) return false;
  FOR_EACH_THREAD(thread) {
    if (thread->state == PARKED && !thread->is_spinning && can_go(thread)) return false;
  }
  return true;
}

static void continue_hold(sched_thread* held, spinners others) {
  bool is_anyone_running = others == BUSY_SPINNERS || first_that(is_uncontrolled);
  // A thread that runs may be waiting for the preempted one.
  if (is_anyone_running && held->hold.state == HELD) return end_hold(held);
  expiry how = held->hold.state == HELD ? IN_A_HOLD : NOTHING_ELSE_TO_DO;
  if (is_anyone_running || is_work_outside(held)) {
    sched_thread* timer = earliest_timer(held, true);
    if (stalled_ns - held->hold.began_stalled_ns > HOLD_PATIENCE_NS) {
      record.outside_cut_short++;
      end_hold(held);
    } else if (timer) {
      expire(timer, how == IN_A_HOLD ? how : IN_REAL_TIME);
    }
    return;
  }
  if (!is_still_a_stall()) return;
  sched_thread* timer = held->hold.timeouts && settings.owns_process ? earliest_timer(held, false) : NULL;
  if (!timer) return end_hold(held);
  held->hold.timeouts--;
  expire(timer, how);
}

// A sleep waits for nobody, so a thread that merely has a timer of its own does not make it last.
static bool must_last(sched_thread* timer) {
  bool only_sleeps = timer->waits.flags & SLEEPS && timer->waits.place != timer->last_timeout_place;
  return outside_now() & (only_sleeps ? ~THREADS_WILL_WAKE : ~0);
}

// One that has left may still hold a lock of the runtime's, on its way out.
static bool is_leaving(sched_thread* thread) { return thread->state == FINISHED && !is_asleep(thread); }

static void let_time_pass(spinners others) {
  bool is_anyone_running = others == BUSY_SPINNERS || first_that(is_uncontrolled);
  sched_thread* timer = earliest_timer(NULL, false);
  bool is_outside_busy = !is_anyone_running && (first_that(is_pending) || outside_now() & CHILDREN_AT_WORK);
  bool is_busy = is_anyone_running || is_outside_busy || (timer ? must_last(timer) : outside_now());
  if (!is_still_a_stall()) return;
  end_if_owners_deadlock(is_outside_busy);
  if (phase == DEADLOCKED) return;
  if (settings.waits_outside) *settings.waits_outside = is_outside_busy || (is_busy && !is_anyone_running && timer);
  // Without the whole process, native code keeps the real clocks, and so a timer must take its real time.
  if (is_busy || !settings.owns_process) {
    if ((timer = earliest_timer(NULL, true))) expire(timer, IN_REAL_TIME);
  } else if (timer && !is_polling_for_ever()) {
    expire(timer, NOTHING_ELSE_TO_DO);
  } else if ((timer || others != IDLE_SPINNERS) && !first_that(is_leaving) && is_still_a_stall()) {
    end_in_deadlock();
  }
}

void resolve_stall(spinners others) {
  count_stalled_time();
  outside = -1;
  if (let_one_come_back()) return;
  sched_thread* held = first_that(is_held);
  if (!held) held = first_that(is_resting);
  if (held) {
    continue_hold(held, others);
  } else {
    let_time_pass(others);
  }
}
