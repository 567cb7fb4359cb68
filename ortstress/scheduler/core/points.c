// Points: the moments at which an actor tells the scheduler where it is, and may be preempted.
#include "audit.h"

#include <errno.h>

// A thread that passes this much without allocating is polling for something that a parked thread
// must do, and gives way. A line of Python counts less than a native call, since long loops are common there.
enum { POLLING_LIMIT = 100000, NATIVE_CALL_WEIGHT = 20 };

static preemption* preemptions;
static int64_t preemption_count;

void use_preemptions(preemption* list, int64_t count) {
  preemptions = list;
  preemption_count = count;
}

void note_stop(preemption* due, site_id site) {
  due->parked_at = site;
  if (due->stack) controlled_frames(due->stack, MAX_FRAMES);
  due->parked_ns = due->resumed_ns = now(CLOCK_MONOTONIC);
}

static void note_point(actor* self, site_id site) {
  step_record* record = &self->record;
  // A sum, because ORT iterates over salted hash tables: the order of calls is noise.
  uint64_t mixed = (uint64_t)site * 0x9E3779B97F4A7C15ULL;
  record->path = (int64_t)((uint64_t)record->path + (mixed ^ mixed >> 29));
  if (record->sites && record->points < MAX_SURVEYED) record->sites[record->points] = site;
  record->points++;
  self->progress++;
  self->site = site;
}

static bool is_outranked(actor* self) {
  for (actor* a = actors; a < actors + actor_count; a++)
    if (a->state == PARKED && a->priority < self->priority && can_go(a)) return true;
  return false;
}

static bool is_polling(actor* self, point_kind kind) {
  if (kind == ALLOCATES) self->polling = 0;
  self->polling += kind == IN_PYTHON ? 1 : NATIVE_CALL_WEIGHT;
  if (self->polling < POLLING_LIMIT) return false;
  self->polling = 0;
  return true;
}

// Each of these steps may park, and the trial may end meanwhile.
static void pass_point(actor* self, site_id site, point_kind kind) {
  end_walks_at(self, site);
  for (preemption* p = preemptions; me() && p < preemptions + preemption_count; p++) {
    if (p->site != site || p->thread != self->index || p->step != self->step || p->seen++ != p->nth) continue;
    if (p->passes || ((p->address || p->instructions) && address_of(site))) continue;
    note_stop(p, site);
    if (give_way(self)) p->resumed_ns = now(CLOCK_MONOTONIC);
  }
  if (me() && is_polling(self, kind)) yield_in_spin(self);
  if (me() && (self->state != RUNNING || !can_go(self) || is_outranked(self))) park(self);
  // Last, so that the way to an instruction begins where the thread really goes on.
  for (preemption* p = preemptions; me() && p < preemptions + preemption_count; p++) {
    bool is_here = p->site == site && p->thread == self->index && p->step == self->step && p->seen == p->nth + 1;
    if (is_here && !p->parked_at) arm(self, p);
  }
}

void point(site_id site, point_kind kind) {
  actor* self = me();
  if (!self || !site) return;
  int saved_errno = errno;
  note_point(self, site);
  if (is_watching) watch_point(self, kind);
  if (me()) {
    self->waits.needs_gil = kind == TAKES_GIL || kind == IN_PYTHON;
    pass_point(self, site, kind);
  }
  if (me()) self->waits.needs_gil = false;
  errno = saved_errno;
}

EXPORT void sched_point(site_id site) { point(site, IN_PYTHON); }

EXPORT void sched_begin_step(int64_t step) {
  actor* self = me();
  if (!self) return;
  self->step = step;
  self->polling = self->record.path = self->record.points = self->record.held_count = 0;
  point(STEP_ENTRY, IN_PYTHON);
}
