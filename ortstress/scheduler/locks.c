// Mutexes as actors see them: a wait for another actor passes the baton, and nesting is recorded.
#include "core.h"

#include <errno.h>
#include <string.h>

EXPORT acquisition sched_acquisitions[MAX_ACQUISITIONS];
EXPORT int64_t sched_acquisition_count;

void forget_acquisitions(void) { sched_acquisition_count = 0; }

// std::mutex has no destructor to hook, so an address may be a new mutex at any time. Its number
// therefore lives inside it, in a field that only robust mutexes use and every constructor clears.
static int64_t number_of(pthread_mutex_t* mutex) {
  static intptr_t last_number;
  enum { KINDS_THAT_USE_THE_LIST = 0x70 };
  if (mutex->__data.__kind & KINDS_THAT_USE_THE_LIST) return (intptr_t)mutex;
  if (!mutex->__data.__list.__next)
    mutex->__data.__list.__next = (void*)__atomic_add_fetch(&last_number, 1, __ATOMIC_RELAXED);
  return (intptr_t)mutex->__data.__list.__next;
}

static void note_nesting(pthread_mutex_t* mutex, int64_t site) {
  acquisition taken = {.thread = me->index, .lock = number_of(mutex), .site = site};
  for (int i = 0; i < me->record->held_count; i++) {
    if (me->held[i] == mutex) return;  // recursive: it cannot wait
    if (me->held[i]->__data.__owner == me->tid) taken.held[taken.count++] = number_of(me->held[i]);
  }
  int64_t count = sched_acquisition_count;
  for (int i = 0; i < count; i++)
    if (!memcmp(&sched_acquisitions[i], &taken, sizeof taken)) return;
  if (!taken.count || count == MAX_ACQUISITIONS || me->state != RUNNING) return;
  sched_acquisitions[count] = taken;
  sched_acquisition_count = count + 1;
}

void note_held(pthread_mutex_t* mutex, int64_t site) {
  step_record* record = me->record;
  if (record->held_count == MAX_HELD) return;
  me->held[record->held_count] = mutex;
  record->held_sites[record->held_count++] = site;
}

int lock_at(pthread_mutex_t* mutex, int64_t site, int needs_gil) {
  point(site, needs_gil);
  int status;
  while ((status = pthread_mutex_trylock(mutex)) == EBUSY) {
    if (!actor_with_tid(mutex->__data.__owner)) {  // one of ORT's own threads, which runs free
      status = pthread_mutex_lock(mutex);
      break;
    }
    await_mutex(mutex);
  }
  if (status) return status;
  if (me->record->held_count) note_nesting(mutex, site);
  note_held(mutex, site);
  return 0;
}

static void drop_held(int index) {
  step_record* record = me->record;
  int last = --record->held_count;
  me->held[index] = me->held[last];
  record->held_sites[index] = record->held_sites[last];
}

int unlock_at(pthread_mutex_t* mutex, int64_t site, int needs_gil) {
  for (int i = me->record->held_count - 1; i >= 0; i--)
    if (me->held[i] == mutex) {
      drop_held(i);
      break;
    }
  int status = pthread_mutex_unlock(mutex);
  if (site) point(site, needs_gil);
  return status;
}

// Keeps only what is really held: code that is not hooked may have unlocked the rest.
EXPORT void sched_end_step(void) {
  stop_walk();
  for (int i = me->record->held_count - 1; i >= 0; i--)
    if (me->held[i]->__data.__owner != me->tid) drop_held(i);
}

// The guards' locks. Pool threads take them too, in run_async callbacks.
EXPORT void sched_lock(pthread_mutex_t* mutex, int64_t site) {
  me ? lock_at(mutex, site, 1) : pthread_mutex_lock(mutex);
}

EXPORT void sched_unlock(pthread_mutex_t* mutex, int64_t site) {
  me ? unlock_at(mutex, site, 1) : pthread_mutex_unlock(mutex);
}
