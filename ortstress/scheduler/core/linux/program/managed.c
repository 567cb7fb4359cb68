// Schedules the threads of a managed runtime, such as Node or the JVM, at and inside ORT's calls.
//
// Between two calls a thread waits for the outside, as far as the scheduler knows, and its runtime is left alone.
// The turn passes on only when every thread of the process is asleep, so their speed does not decide the order.
#include "program.h"

#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

// One thread may wake another and fall asleep while they are looked at, so one look is not enough.
enum { QUIET_LOOKS = 3, LOOK_AGAIN_NS = 300 * 1000, ARRIVAL_LOOK_US = 500 };
// A new thread stops waiting for a process that never rests.
static const int64_t ARRIVAL_PATIENCE_NS = 2LL * SECOND;
enum { ARRIVAL_PATIENCE_RUNS = 32 };
// A runtime's timers take real time. A preemption with `timeouts` lasts for those that end this soon.
enum { TIMER_PATIENCE_NS = 500 * MILLISECOND };

// A thread that makes its first call, and has no place yet.
typedef struct arrival {
  struct arrival* next;
  int tid;
  volatile int slot;
} arrival;
enum { NO_SLOT_YET = -2 };

// In order of their ids, which is that of their creation.
static pthread_mutex_t arrivals_lock = PTHREAD_MUTEX_INITIALIZER;
static arrival* volatile arrivals;

// `turn_lock` guards these.
static bool was_quiet;
static int64_t looked_at_ns, first_priority;

// While the thread is in its runtime, `my_thread` is NULL, so that no hook acts there.
static THREAD_LOCAL sched_thread* own_place;
static THREAD_LOCAL bool is_left_alone;
static volatile bool has_returned[MAX_THREADS];

static bool is_other_thread(int tid) { return tid != monitor_id && tid != own_thread_id(); }

static bool is_awake(int tid, void* unused) {
  char text[128];
  if (!is_other_thread(tid) || !read_text(text, sizeof text, "/proc/self/task/%d/stat", tid)) return false;
  char* name_end = strrchr(text, ')');
  return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

static bool is_quiet(void) {
  for (int look = 0; look < QUIET_LOOKS; look++)
    if (any_entry("/proc/self/task", is_awake, NULL)) return false;
  return true;
}

// The other thread may have moved on, so its memory is read with care. `clock` is -1 for a duration.
static bool is_soon(unsigned long address, clockid_t clock) {
  struct timespec time;
  struct iovec into = {&time, sizeof time}, from = {(void*)address, sizeof time};
  if (!address || process_vm_readv(getpid(), &into, 1, &from, 1, 0) != sizeof time) return address;
  return time.tv_sec < INT32_MAX && nanoseconds(&time) - (clock < 0 ? 0 : now(clock)) <= TIMER_PATIENCE_NS;
}

static bool is_few(int milliseconds) { return milliseconds >= 0 && milliseconds <= TIMER_PATIENCE_NS / MILLISECOND; }

static bool wakes_soon(int tid, void* unused) {
  char text[256];
  long number;
  unsigned long given[4];
  if (!is_other_thread(tid) || !read_text(text, sizeof text, "/proc/self/task/%d/syscall", tid)) return false;
  if (sscanf(text, "%ld %lx %lx %lx %lx", &number, given, given + 1, given + 2, given + 3) != 5) return true;
  switch (own_call_number(number)) {
    case SYS_futex:
      if ((given[1] & FUTEX_CMD_MASK) == FUTEX_WAIT) return is_soon(given[3], -1);
      return is_soon(given[3], given[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC);
    case SYS_nanosleep:
      return is_soon(given[0], -1);
    case SYS_clock_nanosleep:
      return is_soon(given[2], given[1] & TIMER_ABSTIME ? (clockid_t)given[0] : -1);
    case SYS_ppoll:
      return is_soon(given[2], -1);
#ifdef SYS_poll
    case SYS_poll:
      return is_few(given[2]);
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
      return is_few(given[3]);
    default:
      return false;
  }
}

static bool does_a_hold_await_timers(void) {
  FOR_EACH_THREAD(thread) {
    hold* held = &thread->hold;
    if (held->state == HELD && held->timeouts && stalled_ns - held->began_stalled_ns < TIMER_PATIENCE_NS)
      return any_entry("/proc/self/task", wakes_soon, NULL);
  }
  return false;
}

static bool does_anyone_want_the_turn(void) {
  FOR_EACH_THREAD(thread) {
    if (thread->state == PARKED && (thread->hold.state == HELD || has_returned[thread->slot])) return true;
  }
  return false;
}

void forget_quiet(void) { looked_at_ns = 0; }

// Only the monitor looks, since any other thread that asks is itself awake.
static bool is_runtime_at_rest(void) {
  if (arrivals || own_thread_id() != monitor_id || !does_anyone_want_the_turn()) return false;
  if (now(CLOCK_MONOTONIC) - looked_at_ns < LOOK_AGAIN_NS) return was_quiet;
  was_quiet = is_quiet();
  looked_at_ns = now(CLOCK_MONOTONIC);
  return was_quiet;
}

static outside_party party_of_thread(void* unused) { return is_runtime_at_rest() ? THIS_PROCESS : ANYONE; }

static outside_party party_of_runtime(void* unused) {
  bool is_over = is_runtime_at_rest() && !does_a_hold_await_timers() && is_quiet() && !arrivals;
  return is_over ? THIS_PROCESS : ANYONE;
}

static bool is_set(void* flag) { return *(volatile bool*)flag; }

// Thread 0 stands for all that have not called ORT. It never comes back, and a preempted thread waits for it.
void begin_managed_trial(void) {
  begin_program_trial();
  sched_thread* rest = &threads[reserve_thread(true)];
  pthread_mutex_lock(&turn_lock);
  absent--;
  rest->state = PARKED;
  rest->priority = INT64_MAX;
  rest->is_calling = true;
  rest->waits = (wait_reason){.is_ready = is_set, .party = party_of_runtime, .subject = (void*)&has_returned[0]};
  pthread_mutex_unlock(&turn_lock);
}

static void give_places(void) {
  pthread_mutex_lock(&arrivals_lock);
  for (arrival *each = arrivals, *next; each; each = next) {
    next = each->next;
    volatile int* slot = &each->slot;
    *slot = reserve_thread(true);
    wake_sleepers(slot);
  }
  arrivals = NULL;
  pthread_mutex_unlock(&arrivals_lock);
}

// Threads that start together arrive in any order. They are numbered once all have, in the order of their creation.
static int await_place(void) {
  arrival own = {NULL, own_thread_id(), NO_SLOT_YET};
  pthread_mutex_lock(&arrivals_lock);
  bool is_first = !arrivals;
  arrival* volatile* link = &arrivals;
  while (*link && (*link)->tid < own.tid) link = &(*link)->next;
  own.next = *link;
  *link = &own;
  pthread_mutex_unlock(&arrivals_lock);
  if (is_first) {
    int64_t deadline = now(CLOCK_MONOTONIC) + ARRIVAL_PATIENCE_NS, runs = exchange->result.runs + ARRIVAL_PATIENCE_RUNS;
    while (!is_quiet() && now(CLOCK_MONOTONIC) < deadline && exchange->result.runs < runs) usleep(ARRIVAL_LOOK_US);
    give_places();
  }
  while (own.slot == NO_SLOT_YET) sleep_while(&own.slot, NO_SLOT_YET);
  return own.slot;
}

static void leave_at_thread_exit(void* unused) {
  return_from_runtime();
  sched_leave();
  is_left_alone = true;
}

static pthread_key_t exit_key;
static void make_exit_key(void) { pthread_key_create(&exit_key, leave_at_thread_exit); }

static void take_place(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  site_id frame;
  // A thread of ORT's own, in a callback or a custom operator, runs free: a caller may be spinning for it.
  int slot = controlled_frames(&frame, 1) ? -1 : await_place();
  is_left_alone = slot < 0;
  if (is_left_alone) return;
  pthread_once(&once, make_exit_key);
  pthread_setspecific(exit_key, &exit_key);
  own_place = &threads[slot];
  own_place->is_calling = true;
  enter(slot, false);
  log_event(THREAD_RUNS, 0, own_place->record.tid, 0);
}

void return_from_runtime(void) {
  if (is_left_alone) return;
  if (!own_place) {
    take_place();
  } else {
    my_thread = own_place;
    has_returned[own_place->slot] = true;
    sched_notice();
    await_turn(own_place);
    has_returned[own_place->slot] = false;
    own_place->waits = (wait_reason){0};
  }
}

// The thread stays first in line, until the runtime is at rest or it has had its share.
void leave_for_runtime(void) {
  sched_thread* self = me();
  if (!self) return;
  if (has_had_its_share(self)) {
    end_holds();
    go_to_the_back(self);
  } else {
    self->priority = __atomic_sub_fetch(&first_priority, 1, __ATOMIC_RELAXED);
  }
  self->is_back = false;
  self->waits = (wait_reason){.is_ready = is_set, .party = party_of_thread, .subject = (void*)&has_returned[self->slot]};
  leave_turn(self);
  my_thread = NULL;
}
