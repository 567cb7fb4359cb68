// How a thread declares a wait, and what keeps a parked one from running.
#include "core.h"

#include <errno.h>
#include <stddef.h>

// A rest lets this many timeouts expire. A thread that a call has started may wake on a timer for ever.
enum { TIMEOUTS_IN_A_REST = 16 };

THREAD_LOCAL bool is_muted;
static THREAD_LOCAL volatile bool has_returned;

bool is_blocked(sched_thread* thread) {
  wait_reason* waits = &thread->waits;
  if (thread->timed_out) return false;
  if (waits->is_ready) return !thread->is_back;
  return waits->word && (*waits->word & waits->mask) == waits->value;
}

static sched_thread* gil_holder_against(sched_thread* thread) {
  if (!thread->waits.needs_gil) return NULL;
  FOR_EACH_THREAD(other) {
    if (other != thread && other->state == PARKED && other->holds_gil) return other;
  }
  return NULL;
}

bool can_go(sched_thread* thread) {
  return thread->hold.state < HELD && !is_blocked(thread) && !gil_holder_against(thread);
}

bool awaits_time(sched_thread* thread) {
  return thread->state == PARKED && thread->waits.timeout_ns && is_blocked(thread);
}

bool awaits_outside(sched_thread* thread) {
  return thread->state == PARKED && thread->waits.is_ready && is_blocked(thread);
}

sched_thread* blocker_of(sched_thread* thread) {
  wait_reason* waits = &thread->waits;
  if (thread->state != PARKED) return NULL;
  if (!is_blocked(thread)) return gil_holder_against(thread);
  if (waits->owner_id) return thread_with_id(*waits->owner_id);
  return waits->holder ? waits->holder : waits->joined;
}

static void declare(sched_thread* self, wait_reason reason) {
  self->waits = reason;
  self->timed_out = self->is_back = false;
  self->clock_readings = 0;
  record.open_ended_waits += self->is_python && (reason.timeout_ns || reason.is_ready);
}

static bool conclude(sched_thread* self) {
  bool in_time = !self->timed_out;
  if (in_time && (self->waits.word || self->waits.is_ready)) {
    self->was_woken = true;
    self->last_timeout_place = 0;
  }
  self->waits = (wait_reason){0};
  self->timed_out = false;
  return in_time;
}

bool await(wait_reason reason) {
  sched_thread* self = waiter();
  if (!self) return true;
  declare(self, reason);
  return !park(self) || conclude(self);
}

EXPORT int64_t sched_wait_while(volatile int* word, int64_t value, site_id site, int64_t timeout_ns, int64_t holder,
                                int64_t flags) {
  sched_thread* self = waiter();
  if (!self || *word != value) return true;
  if (site) self->site = site;
  return await((wait_reason){.word = word,
                             .mask = -1,
                             .value = value,
                             .holder = holder < 0 ? NULL : &threads[holder],
                             // A timeout of zero is still a timeout.
                             .timeout_ns = timeout_ns < 0 ? 0 : timeout_ns + 1,
                             .flags = flags,
                             .place = site,
                             .needs_gil = true});
}

EXPORT void sched_give_way(void) {
  if (!me()) return;
  go_to_the_back(my_thread);
  await((wait_reason){.needs_gil = true});
}

EXPORT void sched_rest(int64_t timers) {
  sched_thread* self = waiter();
  if (!self) return;
  self->hold = (hold){RESTING, timers ? TIMEOUTS_IN_A_REST : 0, timers, stalled_ns, NULL};
  await((wait_reason){.flags = IDLES, .needs_gil = true});
}

static bool is_set(void* flag) { return *(volatile bool*)flag; }
static outside_party anyone(void* unused) { return ANYONE; }

// The thread counts as parked while it is really in the call.
EXPORT void sched_begin_outside(void) {
  sched_thread* self = waiter();
  if (!self || is_muted) return;
  int saved_errno = errno;
  has_returned = false;
  declare(self,
          (wait_reason){
              .is_ready = is_set, .party = anyone, .subject = (void*)&has_returned, .needs_gil = self->is_python});
  leave_turn(self);
  errno = saved_errno;
}

EXPORT void sched_end_outside(void) {
  sched_thread* self = waiter();
  if (!self || is_muted) return;
  int saved_errno = errno;
  has_returned = true;
  sched_notice();
  if (await_turn(self)) conclude(self);
  errno = saved_errno;
}

EXPORT void sched_mute(int64_t mutes) { is_muted = mutes; }

EXPORT int64_t sched_is_blocked(int64_t slot) { return threads[slot].state == PARKED && is_blocked(&threads[slot]); }
