// Locks as threads see them: a wait for one passes the turn, and the nesting of mutexes is recorded.
#include "audit/audit.h"

#include <errno.h>
#include <semaphore.h>
#include <string.h>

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

static void note_nesting(sched_thread* self, pthread_mutex_t* mutex, site_id site) {
  acquisition taken = {.thread = self->record.number, .lock = number_of(mutex), .site = site};
  for (int i = 0; i < self->record.held_count; i++) {
    if (self->held[i] == mutex) return;  // recursive: it cannot wait
    if (self->held[i]->__data.__owner == self->record.tid) taken.held[taken.count++] = number_of(self->held[i]);
  }
  int64_t count = record.acquisition_count;
  for (int i = 0; i < count; i++)
    if (!memcmp(&record.acquisitions[i], &taken, sizeof taken)) return;
  if (!taken.count || count == MAX_ACQUISITIONS || self->state != RUNNING) return;
  record.acquisitions[count] = taken;
  record.acquisition_count = count + 1;
}

static void note_held(pthread_mutex_t* mutex, site_id site) {
  sched_thread* self = me();
  if (!self || self->record.held_count == MAX_HELD) return;
  self->held[self->record.held_count] = mutex;
  self->record.held_sites[self->record.held_count++] = site;
  watch_lock(mutex, EXCLUSIVE);
}

static void drop_held(sched_thread* self, int index) {
  int last = --self->record.held_count;
  self->held[index] = self->held[last];
  self->record.held_sites[index] = self->record.held_sites[last];
}

int lock_at(pthread_mutex_t* mutex, site_id site, bool needs_gil) {
  IN_RUNTIME;
  int status = EBUSY;
  while (me() && (status = pthread_mutex_trylock(mutex)) == EBUSY) {
    int word = mutex->__data.__lock;
    if (!word) continue;
    // A thread that runs free holds it, and will let go sooner than the monitor would notice.
    if (!thread_with_id(mutex->__data.__owner)) break;
    await((wait_reason){.word = &mutex->__data.__lock,
                        .mask = -1,
                        .value = word,
                        .owner_id = &mutex->__data.__owner,
                        .needs_gil = needs_gil});
  }
  if (status == EBUSY) status = pthread_mutex_lock(mutex);
  if (status) return status;
  if (me() && my_thread->record.held_count) note_nesting(my_thread, mutex, site);
  note_held(mutex, site);
  return 0;
}

int unlock_at(pthread_mutex_t* mutex) {
  IN_RUNTIME;
  sched_thread* self = me();
  for (int i = self ? self->record.held_count - 1 : -1; i >= 0; i--)
    if (self->held[i] == mutex) {
      drop_held(self, i);
      break;
    }
  watch_unlock(mutex);
  return pthread_mutex_unlock(mutex);
}

HOOK(int, pthread_mutex_lock, pthread_mutex_t* mutex) {
  site_id site = CALLER;
  if (!site) return real_pthread_mutex_lock(mutex);
  point(site, CALLS);
  return lock_at(mutex, site, false);
}

HOOK(int, pthread_mutex_trylock, pthread_mutex_t* mutex) {
  site_id site = CALLER;
  point(site, CALLS);
  IN_RUNTIME;
  int status = real_pthread_mutex_trylock(mutex);
  if (site && !status) note_held(mutex, site);
  return status;
}

HOOK(int, pthread_mutex_unlock, pthread_mutex_t* mutex) {
  if (!me()) return real_pthread_mutex_unlock(mutex);
  site_id site = CALLER;
  int status = unlock_at(mutex);
  point(site, CALLS);
  return status;
}

// Each of these takes a pointer to its own kind of lock.
typedef int (*lock_function)(void*);

// Each of these locks keeps its state in its first word, so a wait for that word to change is enough.
// Their calls are points, as a mutex's are. `hook` must be inlined, or the site would be its own.
static inline __attribute__((always_inline)) int take(void* lock, lock_function try, lock_function block, int mode) {
  point(CALLER, CALLS);
  IN_RUNTIME;
  int saved_errno = errno, status = -1;
  while (me() && status) {
    int word = *(volatile int*)lock;
    status = try(lock);
    if (status == EDEADLK) break;
    if (status) await((wait_reason){.word = lock, .mask = -1, .value = word});
  }
  errno = saved_errno;
  if (status) status = block(lock);
  if (!status) watch_lock(lock, mode);
  return status;
}

static inline __attribute__((always_inline)) int release(void* lock, lock_function real) {
  site_id site = CALLER;
  int status;
  {
    IN_RUNTIME;
    watch_unlock(lock);
    status = real(lock);
  }
  point(site, CALLS);
  return status;
}

HOOK(int, pthread_rwlock_rdlock, void* lock) {
  return take(lock, (lock_function)pthread_rwlock_tryrdlock, real_pthread_rwlock_rdlock, READER);
}
HOOK(int, pthread_rwlock_wrlock, void* lock) {
  return take(lock, (lock_function)pthread_rwlock_trywrlock, real_pthread_rwlock_wrlock, EXCLUSIVE);
}
HOOK(int, pthread_rwlock_unlock, void* lock) { return release(lock, real_pthread_rwlock_unlock); }
HOOK(int, pthread_spin_lock, void* lock) {
  return take(lock, (lock_function)pthread_spin_trylock, real_pthread_spin_lock, EXCLUSIVE);
}
HOOK(int, pthread_spin_unlock, void* lock) { return release(lock, real_pthread_spin_unlock); }
HOOK(int, sem_wait, void* semaphore) { return take(semaphore, (lock_function)sem_trywait, real_sem_wait, EXCLUSIVE); }
HOOK(int, sem_post, void* semaphore) { return release(semaphore, real_sem_post); }

static void end_once(void** once) { watch_unlock(*once); }

HOOK(int, pthread_once, pthread_once_t* once, void (*initialise)(void)) {
  enum { STATE = 3, UNDER_WAY = 1 };
  while (me() && (*once & STATE) == UNDER_WAY) await((wait_reason){.word = once, .mask = STATE, .value = UNDER_WAY});
  watch_lock(once, EXCLUSIVE);
  // A cleanup, since the initialiser may throw.
  __attribute__((cleanup(end_once))) void* held = once;
  return real_pthread_once(once, initialise);
}

// The guard of a C++ static. Its wait is a futex inside the C++ runtime, which blocking.c models.
HOOK(int, __cxa_guard_acquire, void* guard) {
  IN_RUNTIME;
  int must_initialise = real___cxa_guard_acquire(guard);
  if (must_initialise) watch_lock(guard, EXCLUSIVE);
  return must_initialise;
}

HOOK(void, __cxa_guard_release, void* guard) {
  IN_RUNTIME;
  watch_unlock(guard);
  real___cxa_guard_release(guard);
}

const hook_row lock_hooks[] = {ROW(pthread_mutex_lock),
                               ROW(pthread_mutex_trylock),
                               ROW(pthread_mutex_unlock),
                               ROW(pthread_rwlock_rdlock),
                               ROW(pthread_rwlock_wrlock),
                               ROW(pthread_rwlock_unlock),
                               ROW(pthread_spin_lock),
                               ROW(pthread_spin_unlock),
                               ROW(sem_wait),
                               ROW(sem_post),
                               ROW(pthread_once),
                               ROW(__cxa_guard_acquire),
                               ROW(__cxa_guard_release),
                               {0}};

void forget_released_mutexes(sched_thread* self) {
  for (int i = self->record.held_count - 1; i >= 0; i--)
    if (self->held[i]->__data.__owner != self->record.tid) drop_held(self, i);
}

_Static_assert(sizeof(pthread_mutex_t) <= LOCK_WORDS * sizeof(int64_t), "a guard's lock must hold a mutex");

// The guards' locks. Pool threads take them too, in run_async callbacks.
EXPORT void sched_lock(void* mutex, site_id site) {
  point(site, IN_PYTHON);
  lock_at(mutex, site, true);
}

EXPORT void sched_unlock(void* mutex, site_id site) {
  unlock_at(mutex);
  point(site, IN_PYTHON);
}
