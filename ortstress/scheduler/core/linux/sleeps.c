// Sleeps and semaphores, in every library. Python's own locks are semaphores.
#include "audit/audit.h"

#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

int64_t nanoseconds(const struct timespec* time) { return time->tv_sec * (int64_t)SECOND + time->tv_nsec; }

int64_t time_until(int64_t now_ns, const struct timespec* deadline) {
  enum { FAR_AHEAD_SECONDS = 1 << 30 };
  if (deadline->tv_sec - now_ns / SECOND > FAR_AHEAD_SECONDS) return 0;
  int64_t left = nanoseconds(deadline) - now_ns;
  // Rounded up, so that the moment since the caller read its clock does not change which timer is the earliest.
  return left <= 0 ? 1 : settings.owns_process ? (left + MILLISECOND - 1) / MILLISECOND * MILLISECOND : left;
}

bool await_in_call(wait_reason reason) {
  IN_RUNTIME;
  sched_thread* self = waiter();
  reason.needs_gil = self && self->is_python && settings.owns_process;
  reason.place = reason.timeout_ns / MILLISECOND + 1;
  return await(reason);
}

// A deadline was computed on the clock that its caller sees.
#define CALLERS_NOW(clock) (CALLER ? native_now(clock) : now(clock))

// Returns false in a free thread, which must really sleep.
static bool sleep_parked(int64_t duration_ns) {
  static volatile int never;
  start_held_threads_free();
  if (!declares_waits() || duration_ns < 0) return false;
  await_in_call((wait_reason){.word = &never, .mask = -1, .timeout_ns = duration_ns + 1, .flags = SLEEPS});
  return waiter();
}

HOOK(unsigned, sleep, unsigned seconds) { return sleep_parked(seconds * (int64_t)SECOND) ? 0 : real_sleep(seconds); }
HOOK(int, usleep, useconds_t duration) { return sleep_parked(duration * 1000LL) ? 0 : real_usleep(duration); }

HOOK(int, nanosleep, const struct timespec* duration, struct timespec* left) {
  return sleep_parked(nanoseconds(duration)) ? 0 : real_nanosleep(duration, left);
}

HOOK(int, clock_nanosleep, clockid_t clock, int flags, const struct timespec* time, struct timespec* left) {
  int64_t duration = flags & TIMER_ABSTIME ? time_until(CALLERS_NOW(clock), time) : nanoseconds(time);
  return sleep_parked(duration) ? 0 : real_clock_nanosleep(clock, flags, time, left);
}

// glibc keeps a semaphore's value in its first word. Returns 1 if the thread is free now, and must really wait.
static int take_semaphore(sem_t* semaphore, int64_t timeout_ns) {
  int64_t deadline = clock_ns + timeout_ns;
  // A thread leaves the interpreter before it waits for the program. Any other wait is the interpreter's own.
  while (declares_waits() && !is_in_python()) {
    int word = *(volatile int*)semaphore;
    if (!sem_trywait(semaphore)) return 0;
    int64_t left = !timeout_ns ? 0 : deadline > clock_ns ? deadline - clock_ns : 1;
    if (await_in_call((wait_reason){.word = (int*)semaphore, .mask = -1, .value = word, .timeout_ns = left})) continue;
    errno = ETIMEDOUT;
    return -1;
  }
  return 1;
}

HOOK(int, sem_wait, sem_t* semaphore) {
  int status = take_semaphore(semaphore, 0);
  return status > 0 ? real_sem_wait(semaphore) : status;
}

HOOK(int, sem_timedwait, sem_t* semaphore, const struct timespec* deadline) {
  int status = take_semaphore(semaphore, time_until(CALLERS_NOW(CLOCK_REALTIME), deadline));
  return status > 0 ? real_sem_timedwait(semaphore, deadline) : status;
}

HOOK(int, sem_clockwait, sem_t* semaphore, clockid_t clock, const struct timespec* deadline) {
  int status = take_semaphore(semaphore, time_until(CALLERS_NOW(clock), deadline));
  return status > 0 ? real_sem_clockwait(semaphore, clock, deadline) : status;
}

const hook_row sleep_hooks[] = {ROW(sleep),    ROW(usleep),        ROW(nanosleep),     ROW(clock_nanosleep),
                                ROW(sem_wait), ROW(sem_timedwait), ROW(sem_clockwait), {0}};
