// Waits that are not for a lock: condition variables, futexes and yields.
#include "audit/audit.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static int wait_on_condition(sched_thread* self, void* condition, pthread_mutex_t* mutex, int64_t timeout_ns) {
  site_id site = self->site;
  // Before the unlock, since a free thread may notify right after it.
  self->is_notified = self->timed_out = false;
  self->waits.condition = condition;
  unlock_at(mutex);
  bool in_time = await((wait_reason){
      .word = &self->is_notified, .mask = -1, .condition = condition, .timeout_ns = timeout_ns, .place = site});
  int status = lock_at(mutex, site, false);
  return status || in_time ? status : ETIMEDOUT;
}

HOOK(int, pthread_cond_wait, pthread_cond_t* condition, pthread_mutex_t* mutex) {
  start_held_threads_free();
  return me() ? wait_on_condition(my_thread, condition, mutex, 0) : real_pthread_cond_wait(condition, mutex);
}

HOOK(int, pthread_cond_clockwait, pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
     const struct timespec* deadline) {
  start_held_threads_free();
  if (!me()) return real_pthread_cond_clockwait(condition, mutex, clock, deadline);
  return wait_on_condition(my_thread, condition, mutex, time_until(native_now(clock), deadline));
}

HOOK(int, pthread_cond_timedwait, pthread_cond_t* condition, pthread_mutex_t* mutex, const struct timespec* deadline) {
  enum { USES_MONOTONIC_CLOCK = 2 };  // in glibc's word of flags
  start_held_threads_free();
  if (!me()) return real_pthread_cond_timedwait(condition, mutex, deadline);
  clockid_t clock = condition->__data.__wrefs & USES_MONOTONIC_CLOCK ? CLOCK_MONOTONIC : CLOCK_REALTIME;
  return wait_on_condition(my_thread, condition, mutex, time_until(native_now(clock), deadline));
}

static THREAD_LOCAL void* signalled;

static bool can_be_woken(sched_thread* thread) {
  return thread->waits.condition == signalled && !thread->is_notified && !thread->timed_out;
}

// Of several waiters, the schedule says which a signal wakes. Returns NULL if there is no choice to make.
static sched_thread* choose_waiter(pthread_cond_t* condition) {
  int count = 0;
  signalled = condition;
  FOR_EACH_THREAD(thread) count += can_be_woken(thread);
  if (count < 2) return NULL;
  int64_t nth = record.wake_choices++, wanted = nth < settings.wake_count ? (uint64_t)settings.wakes[nth] % count : 0;
  FOR_EACH_THREAD(thread) {
    if (!can_be_woken(thread) || wanted--) continue;
    record_choice(WHO_WAKES, thread, can_be_woken);
    return thread;
  }
  return NULL;
}

// Free threads call this too, so it takes no lock. A waiter whose time is up must not swallow a signal.
static void notify(pthread_cond_t* condition, int most) {
  sched_thread* chosen = most == 1 && me() && my_thread->state == RUNNING ? choose_waiter(condition) : NULL;
  for (sched_thread* a = chosen ? chosen : threads; most && a < threads + thread_count; a++)
    if (a->waits.condition == condition && !__atomic_exchange_n(&a->is_notified, 1, __ATOMIC_SEQ_CST))
      most -= !a->timed_out;
}

static int (*real_pthread_cond_signal)(pthread_cond_t*), (*real_pthread_cond_broadcast)(pthread_cond_t*);

static int signal_anywhere(pthread_cond_t* condition) {
  notify(condition, 1);
  return real_pthread_cond_signal(condition);
}

static int broadcast_anywhere(pthread_cond_t* condition) {
  notify(condition, MAX_THREADS);
  return real_pthread_cond_broadcast(condition);
}

// For every library, controlled or not. A waiter is never woken for no reason, which would hide a lost wake-up,
// so it must hear of each notification.
const hook_row notifying_hooks[] = {
    {"pthread_cond_signal", signal_anywhere, (void**)&real_pthread_cond_signal},
    {"pthread_cond_broadcast", broadcast_anywhere, (void**)&real_pthread_cond_broadcast},
    {0}};

// In an audit of shards, the thread that has just been notified gets its turn.
static int after_notifying(int status) {
  if (is_watching && me()) watch_point(my_thread, CALLS);
  return status;
}

static int hook_pthread_cond_signal(pthread_cond_t* condition) { return after_notifying(signal_anywhere(condition)); }
static int hook_pthread_cond_broadcast(pthread_cond_t* condition) {
  return after_notifying(broadcast_anywhere(condition));
}

// nsync (ORT up to 1.20), Abseil and the C++ runtime wait on futexes. Waking for no reason is
// allowed, so waiting for the word to change and returning is a faithful model.
HOOK(long, syscall, long number, int* word, long operation, long value, const struct timespec* limit, long word2,
     long mask) {
  int command = operation & FUTEX_CMD_MASK;
  bool waits = number == SYS_futex && (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET);
  if (waits) start_held_threads_free();
  if (!waits || !me()) {
    long result = real_syscall(number, word, operation, value, limit, word2, mask);
    if (number == SYS_futex && is_watching && me()) watch_point(my_thread, CALLS);
    return result;
  }
  int64_t timeout_ns = 0;
  if (limit && command == FUTEX_WAIT) timeout_ns = nanoseconds(limit) + 1;
  if (limit && command == FUTEX_WAIT_BITSET)
    timeout_ns = time_until(native_now(operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC), limit);
  if (await((wait_reason){.word = word, .mask = -1, .value = value, .timeout_ns = timeout_ns})) return 0;
  errno = ETIMEDOUT;
  return -1;
}

// A thread that yields may be waiting for one that is parked.
HOOK(int, sched_yield, void) {
  start_held_threads_free();
  if (me()) yield_in_spin(my_thread, true);
  return real_sched_yield();
}

const hook_row blocking_hooks[] = {ROW(pthread_cond_wait),
                                   ROW(pthread_cond_timedwait),
                                   ROW(pthread_cond_clockwait),
                                   ROW(pthread_cond_signal),
                                   ROW(pthread_cond_broadcast),
                                   ROW(syscall),
                                   ROW(sched_yield),
                                   {0}};
