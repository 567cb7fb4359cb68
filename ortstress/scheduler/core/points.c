// Points: the moments at which a thread tells the scheduler where it is, and may be preempted.
#include "core.h"

#include <errno.h>

// A thread that passes this much without allocating is polling for something that a parked thread
// must do, and gives way. A line of Python counts less than a native call, since long loops are common there.
enum { POLLING_LIMIT = 100000, NATIVE_CALL_WEIGHT = 20 };

volatile int steps_ended;

void note_stop(preemption* due, site_id site) {
  due->parked_at = site;
  if (due->stack) controlled_frames(due->stack, MAX_FRAMES);
  due->parked_ns = due->resumed_ns = now(CLOCK_MONOTONIC);
}

static void note_point(sched_thread* self, site_id site, point_kind kind) {
  thread_record* own = &self->record;
  // A sum, because ORT iterates over salted hash tables: the order of calls is noise.
  uint64_t mixed = (uint64_t)site * 0x9E3779B97F4A7C15ULL;
  own->path = (int64_t)((uint64_t)own->path + (mixed ^ mixed >> 29));
  if (own->sites && own->points < MAX_SURVEYED) own->sites[own->points] = site;
  own->points++;
  if (kind == TAKES_GIL && !holds_gil()) {
    own->last_gil_point = own->points;
    if (own->held_count && !own->locked_gil_point) own->locked_gil_point = own->points;
  }
  self->progress++;
  self->site = site;
}

static bool is_outranked(sched_thread* self) {
  if (settings.follows_turns) return false;
  FOR_EACH_THREAD(other) {
    if (other->state == PARKED && other->priority < self->priority && can_go(other)) return true;
  }
  return false;
}

static bool is_polling(sched_thread* self, point_kind kind) {
  if (kind == ALLOCATES) {
    self->polling = 0;
    if (settings.owns_process) end_spinning();
  }
  self->polling += kind == IN_PYTHON ? 1 : NATIVE_CALL_WEIGHT;
  if (self->polling < POLLING_LIMIT) return false;
  self->polling = 0;
  return true;
}

// Each of these steps may park, and the trial may end meanwhile.
static void pass_point(sched_thread* self, site_id site, point_kind kind) {
  preemption *first = settings.preemptions, *end = first + settings.preemption_count;
  int64_t number = self->record.number;
  if (self->armed_count) end_walks_at(self, site);
  for (preemption* p = first; me() && p < end; p++) {
    if (p->site != site || p->thread != number || p->step != self->step || p->seen++ != p->nth) continue;
    if (p->passes || ((p->address || p->instructions) && address_of(site))) continue;
    note_stop(p, site);
    if (give_way(self, p)) p->resumed_ns = now(CLOCK_MONOTONIC);
  }
  if (me() && is_polling(self, kind)) yield_in_spin(self, false);
  if (me() && (self->state != RUNNING || !can_go(self) || is_outranked(self))) park(self);
  // Last, so that the way to an instruction begins where the thread really goes on.
  for (preemption* p = first; me() && p < end; p++) {
    bool is_here = p->site == site && p->thread == number && p->step == self->step && p->seen == p->nth + 1;
    if (is_here && !p->parked_at) arm(self, p);
  }
}

void point(site_id site, point_kind kind) {
  sched_thread* self = me();
  if (!self || !site) return;
  int saved_errno = errno;
  note_point(self, site, kind);
  if (observer.point) observer.point(self, site, kind);
  if (is_watching) watch_point(self, kind);
  if (me()) {
    self->waits.needs_gil = kind == TAKES_GIL || kind == IN_PYTHON;
    pass_point(self, site, kind);
  }
  if (me()) self->waits.needs_gil = false;
  errno = saved_errno;
}

EXPORT void sched_point(site_id site) { point(site, IN_PYTHON); }

static bool is_running(sched_thread* thread) { return thread == running; }

void point_before_taking_gil(void) {
  if (!me() || !settings.owns_process || !my_thread->is_python) return;
  if (settings.follows_turns) {
    pthread_mutex_lock(&turn_lock);
    record_choice(WHO_TAKES_GIL, my_thread, is_running);
    pthread_mutex_unlock(&turn_lock);
  }
  point(TAKING_GIL, TAKES_GIL);
}

// In a serial run, until the steps before this one have ended.
static void await_place_in_sequence(sched_thread* self) {
  for (int place; (place = steps_ended) < settings.sequence_length && settings.sequence[place] != self->slot;)
    await((wait_reason){.word = &steps_ended, .mask = -1, .value = place, .needs_gil = true});
}

static void set_calling(sched_thread* self, bool is_calling) {
  self->is_calling = is_calling;
  self->clock_readings = 0;
  if (!settings.owns_process) return;
  pthread_mutex_lock(&turn_lock);
  note_step();
  pthread_mutex_unlock(&turn_lock);
}

EXPORT void sched_begin_step(int64_t step) {
  sched_thread* self = waiter();
  if (!self) return;
  await_place_in_sequence(self);
  self->step = step;
  self->polling = self->record.path = self->record.points = self->record.held_count = 0;
  self->record.last_gil_point = self->record.locked_gil_point = 0;
  point(STEP_ENTRY, IN_PYTHON);
  if (waiter()) set_calling(self, true);
}

EXPORT void sched_end_step(void) {
  sched_thread* self = waiter();
  if (!self) return;
  disarm_all(self);
  forget_released_mutexes(self);
  set_calling(self, false);
  steps_ended++;
}
