// Hooks that only a whole program needs: its exit, its other clocks, barriers, and locks with a time limit.
#include "program.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/time.h>

HOOK(void, exit, int status) {
  check_exit();
  real_exit(status);
}

const hook_row exit_hooks[] = {ROW(exit), {0}};

typedef struct {
  void (*destroy)(void*);
  void* object;
} destructor;

static void destroy_unless_forked(void* given) {
  destructor* own = given;
  if (!is_fork) own->destroy(own->object);
}

// ORT's static destructors take ten times as long as a small trial, so forks leave them to new processes.
HOOK(int, __cxa_atexit, void (*destroy)(void*), void* object, void* library) {
  bool is_orts = site_of((uintptr_t)__builtin_return_address(0)) >> MODULE_SHIFT == ORT_MODULE;
  destructor* kept = is_orts ? malloc(sizeof *kept) : NULL;
  if (!kept) return real___cxa_atexit(destroy, object, library);
  *kept = (destructor){destroy, object};
  return real___cxa_atexit(destroy_unless_forked, kept, library);
}

HOOK(int, gettimeofday, struct timeval* time, void* zone) {
  int status = real_gettimeofday(time, zone);
  if (!time || !is_in_program(CALLER)) return status;
  int64_t scheduled = native_now(CLOCK_REALTIME);
  *time = (struct timeval){scheduled / SECOND, scheduled % SECOND / 1000};
  return status;
}

HOOK(time_t, time, time_t* copy) {
  time_t seconds = is_in_program(CALLER) ? native_now(CLOCK_REALTIME) / SECOND : real_time(NULL);
  if (copy) *copy = seconds;
  return seconds;
}

// Once a thread of the schedule has waited at a barrier, these first words of glibc's are used in this way.
typedef struct {
  volatile int arrived, round, count;
} barrier_words;

HOOK(int, pthread_barrier_wait, barrier_words* barrier) {
  if (!me()) return real_pthread_barrier_wait(barrier);
  point(CALLER, CALLS);
  int round = barrier->round;
  if (++barrier->arrived < barrier->count) {
    while (me() && barrier->round == round) await((wait_reason){.word = &barrier->round, .mask = -1, .value = round});
    return 0;
  }
  barrier->arrived = 0;
  barrier->round++;
  return PTHREAD_BARRIER_SERIAL_THREAD;
}

// Each of these locks keeps its state in its first word.
static int lock_until(void* lock, int (*try)(void*), clockid_t clock, const struct timespec* deadline, site_id site) {
  point(site, CALLS);
  for (;;) {
    int word = *(volatile int*)lock, status = try(lock);
    if (status != EBUSY) return status;
    int64_t left = time_until(native_now(clock), deadline);
    if (!await((wait_reason){.word = lock, .mask = -1, .value = word, .timeout_ns = left})) return ETIMEDOUT;
  }
}

#define TIMED_LOCK(timed, on_clock, try)                                                          \
  HOOK(int, timed, void* lock, const struct timespec* deadline) {                                 \
    site_id site = CALLER;                                                                        \
    if (!site) return real_##timed(lock, deadline);                                               \
    return lock_until(lock, (int (*)(void*))try, CLOCK_REALTIME, deadline, site);                 \
  }                                                                                               \
  HOOK(int, on_clock, void* lock, clockid_t clock, const struct timespec* deadline) {             \
    site_id site = CALLER;                                                                        \
    if (!site) return real_##on_clock(lock, clock, deadline);                                     \
    return lock_until(lock, (int (*)(void*))try, clock, deadline, site);                          \
  }
TIMED_LOCK(pthread_mutex_timedlock, pthread_mutex_clocklock, pthread_mutex_trylock)
TIMED_LOCK(pthread_rwlock_timedrdlock, pthread_rwlock_clockrdlock, pthread_rwlock_tryrdlock)
TIMED_LOCK(pthread_rwlock_timedwrlock, pthread_rwlock_clockwrlock, pthread_rwlock_trywrlock)

const hook_row program_hooks[] = {ROW(__cxa_atexit),
                                  ROW(gettimeofday),
                                  ROW(time),
                                  ROW(pthread_barrier_wait),
                                  ROW(pthread_mutex_timedlock),
                                  ROW(pthread_mutex_clocklock),
                                  ROW(pthread_rwlock_timedrdlock),
                                  ROW(pthread_rwlock_clockrdlock),
                                  ROW(pthread_rwlock_timedwrlock),
                                  ROW(pthread_rwlock_clockwrlock),
                                  {0}};
