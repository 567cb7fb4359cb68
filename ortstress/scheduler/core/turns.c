// Decides which thread runs.
#include "core.h"

#include <errno.h>
#include <unistd.h>

// Once every thread has spun this often with no work between, it is a stall.
enum { SPINS_EACH_WHEN_IDLE = 4 };
// After this many the spinners also sleep, so that a real hang looks asleep to the watchdog.
enum { SPINS_BEFORE_SLEEPING = 2000, IDLE_SLEEP_US = 500 };

sched_thread threads[MAX_THREADS];
volatile int program_threads, thread_count, free_joiners;
volatile int64_t current_trial = 1;
trial_settings settings;
THREAD_LOCAL int64_t my_trial;
THREAD_LOCAL sched_thread *my_thread, *my_parallel_thread;
pthread_mutex_t turn_lock = PTHREAD_MUTEX_INITIALIZER;
sched_thread* volatile running;

static int64_t last_priority, idle_spins;
// What each thread sleeps on. Never reset, so a thread that is let go cannot miss its wake-up.
static volatile int wake_ups[MAX_THREADS];

bool is_in_python(void) { return settings.is_in_python && ((int (*)(void))settings.is_in_python)(); }
bool holds_gil(void) { return settings.has_gil && is_in_python(); }

sched_thread* thread_with_id(int tid) {
  FOR_EACH_THREAD(thread) {
    if (tid && thread->record.tid == tid) return thread;
  }
  return NULL;
}

static bool can_run(sched_thread* thread) { return thread->state == PARKED && can_go(thread); }

sched_thread* first_in_line(void) {
  sched_thread* first = NULL;
  FOR_EACH_THREAD(thread) {
    if ((!first || thread->priority < first->priority) && can_run(thread)) first = thread;
  }
  return first;
}

void wake(sched_thread* thread) {
  __atomic_add_fetch(&wake_ups[thread->slot], 1, __ATOMIC_SEQ_CST);
  if (thread != my_thread && thread != my_parallel_thread) wake_sleepers(&wake_ups[thread->slot]);
}

static void let_all_go(void) {
  if (!first_in_line()) resolve_stall(NO_SPINNERS);
  for (sched_thread* thread; phase != DEADLOCKED && (thread = first_in_line());) {
    __atomic_store_n(&thread->state, UNCONTROLLED, __ATOMIC_RELEASE);
    wake(thread);
  }
}

static sched_thread* next_to_run(void) {
  sched_thread* next = first_in_line();
  while (next && next->hold.state == PREEMPTED && begin_hold(next)) next = first_in_line();
  if (next) return next;
  resolve_stall(NO_SPINNERS);
  return phase == DEADLOCKED ? NULL : first_in_line();
}

// The director only waits for the others to come to rest.
static bool is_python_of_trial(sched_thread* thread) {
  return thread->is_python && thread->record.number >= 0 && !is_director_id(thread->record.tid);
}

int64_t python_threads_in_line(void) {
  int64_t bits = 0;
  FOR_EACH_THREAD(thread) {
    if (!is_python_of_trial(thread) || !(can_run(thread) || thread->state == ABSENT)) continue;
    bits |= 1LL << (thread->record.number < LAST_THREAD_BIT ? thread->record.number : LAST_THREAD_BIT);
  }
  return bits;
}

EXPORT int64_t sched_python_threads_in_line(void) {
  pthread_mutex_lock(&turn_lock);
  int64_t bits = python_threads_in_line();
  pthread_mutex_unlock(&turn_lock);
  return bits;
}

static sched_thread* as_turns_say(sched_thread* first) {
  if (phase == SETTING_UP || record.turns_taken == settings.turn_count || first->is_spinning) return first;
  if (!is_python_of_trial(first) || __builtin_popcountll(python_threads_in_line()) < 2) return first;
  int64_t wanted = settings.turns[record.turns_taken++];
  FOR_EACH_THREAD(thread) {
    if (thread->record.number != wanted || !can_run(thread)) continue;
    thread->hold.state = NOT_HELD;
    return thread;
  }
  return first;
}

// The program's threads come only after the set-up.
bool is_anyone_arriving(void) { return absent > (phase == SETTING_UP ? program_threads : 0); }

void pass_turn(void) {
  if (running || phase == OVER || phase == DEADLOCKED || (phase == AWAITING_TEARDOWN && !free_joiners)) return;
  if (settings.is_parallel) return let_all_go();
  if (is_anyone_arriving()) return;
  sched_thread* next = next_to_run();
  if (!next) return;
  next = as_turns_say(next);
  // How often a thread spins depends on real time, and changes nothing.
  if (!next->is_spinning) record_choice(WHO_RUNS, next, can_run);
  __atomic_store_n(&next->state, RUNNING, __ATOMIC_RELEASE);
  running = next;
  wake(next);
}

void leave_turn(sched_thread* self) {
  lift_breakpoints(self);
  self->holds_gil = holds_gil();
  pthread_mutex_lock(&turn_lock);
  if (waiter()) {
    absent -= self->state == ABSENT;
    self->state = PARKED;
    if (running == self) running = NULL;
    if (!self->is_spinning) {
      idle_spins = 0;
      note_work();
    }
    start_timer(self);
    pass_turn();
  }
  pthread_mutex_unlock(&turn_lock);
}

// Returns false if the trial ended meanwhile: the thread is free then, and must not touch `self` again.
bool await_turn(sched_thread* self) {
  volatile int* wake_up = &wake_ups[self->slot];
  // Ordered, or a processor that reorders loads could miss the wake-up, or what the last thread wrote.
  for (int seen; seen = __atomic_load_n(wake_up, __ATOMIC_ACQUIRE), waiter() && self->state == PARKED;)
    sleep_while(wake_up, seen);
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
  if (!waiter()) return false;
  self->progress++;
  self->is_spinning = false;
  set_breakpoints(self, 0);
  return true;
}

// This is also called from the SIGTRAP handler. That is safe because the trap is synchronous and comes
// only from an instruction of a controlled module. The thread is never inside libc, so it holds none
// of libc's locks, just as if that instruction had been a call to here.
bool park(sched_thread* self) {
  int saved_errno = errno;
  leave_turn(self);
  bool is_controlled = await_turn(self);
  errno = saved_errno;
  return is_controlled;
}

void go_to_the_back(sched_thread* self) { self->priority = __atomic_add_fetch(&last_priority, 1, __ATOMIC_RELAXED); }

void go_before_the_preempted(sched_thread* thread) {
  int64_t place = thread->priority;
  FOR_EACH_THREAD(other) {
    if (other->state == PARKED && other->hold.state == PREEMPTED && other->priority < place) place = other->priority;
  }
  FOR_EACH_THREAD(other) other->priority += other->priority >= place;
  __atomic_add_fetch(&last_priority, 1, __ATOMIC_RELAXED);
  thread->priority = place;
}

bool give_way(sched_thread* self, preemption* cause) {
  go_to_the_back(self);
  self->hold = (hold){.state = PREEMPTED, .timeouts = cause->timeouts, .cause = cause};
  return park(self);
}

// Returns false if another thread can do more than spin.
static bool classify_spinners(sched_thread* self, bool is_proven, spinners* found) {
  bool is_busy = !is_proven || self->is_calling || self->is_python;
  FOR_EACH_THREAD(thread) {
    if (!can_run(thread)) continue;
    if (!thread->is_spinning) return false;
    is_busy |= thread->is_calling || thread->is_python;
  }
  *found = is_busy ? BUSY_SPINNERS : idle_spins > SPINS_BEFORE_SLEEPING ? LONG_IDLE_SPINNERS : IDLE_SPINNERS;
  return true;
}

// A thread that waits by spinning can always run, so the stalls that it hides are looked for here.
void yield_in_spin(sched_thread* self, bool is_proven) {
  int saved_errno = errno;
  bool is_long = ++idle_spins > SPINS_BEFORE_SLEEPING;
  if (is_long || idle_spins % (SPINS_EACH_WHEN_IDLE * thread_count) == 0) {
    spinners others;
    pthread_mutex_lock(&turn_lock);
    if (!is_anyone_arriving() && classify_spinners(self, is_proven, &others)) resolve_stall(others);
    pthread_mutex_unlock(&turn_lock);
  }
  if (is_long) usleep(IDLE_SLEEP_US);
  go_to_the_back(self);
  self->is_spinning = true;
  park(self);
  errno = saved_errno;
}

void end_spinning(void) { idle_spins = 0; }

EXPORT void sched_notice(void) {
  pthread_mutex_lock(&turn_lock);
  pass_turn();
  pthread_mutex_unlock(&turn_lock);
}
