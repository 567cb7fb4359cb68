// A trial's phases, and how its threads come and go.
#include "core.h"

#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

// `turn_lock` guards these.
volatile trial_phase phase;
int absent;
// The program's threads that have not left.
static int unfinished;
static int next_number, next_native_number;
// The thread that began the trial. If it has a place, it is scheduled while it sets up and tears down.
static pthread_t director;
static int director_id;
static sched_thread* director_place;

// Each slot's buffer for a survey. Mapped, since an audit protects the heap.
static site_id* surveyed[MAX_THREADS];
static pthread_key_t exit_key;

bool is_director_id(int tid) { return tid == director_id; }

static sched_thread* reset(int slot) {
  sched_thread* thread = &threads[slot];
  memset(thread, 0, offsetof(sched_thread, armed));
  if (settings.is_survey && !surveyed[slot]) {
    void* memory = mmap(NULL, MAX_SURVEYED * sizeof(site_id), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    surveyed[slot] = memory == MAP_FAILED ? NULL : memory;
  }
  if (settings.is_survey) thread->record.sites = surveyed[slot];
  thread->record.number = thread->slot = slot;
  thread->is_alive = 1;
  go_to_the_back(thread);
  return thread;
}

static int number_for(bool is_python) {
  if (is_python) return phase == SETTING_UP ? -1 : next_number++;
  return settings.numbers_native_apart ? next_native_number++ : next_number++;
}

// A slot for a thread that the caller is about to start, or -1 if there is none.
int reserve_thread(bool is_python) {
  int slot = -1;
  pthread_mutex_lock(&turn_lock);
  sched_thread* parent = waiter();
  bool may_adopt = parent || (phase != OVER && (is_python || pthread_equal(pthread_self(), director)));
  if (may_adopt && thread_count < MAX_THREADS) {
    sched_thread* thread = reset(slot = thread_count);
    thread->record.number = number_for(is_python);
    thread->was_started_by_call = is_python && phase != SETTING_UP && parent && is_at_work(parent);
    thread->is_python = is_python;
    thread_count++;
    absent++;
    if (settings.new_threads_go_first) go_before_the_preempted(thread);
  } else if (may_adopt) {
    record.losses++;
  }
  pthread_mutex_unlock(&turn_lock);
  return slot;
}

void enter(int slot, bool is_python) {
  sched_thread* self = &threads[slot];
  *(settings.is_parallel ? &my_parallel_thread : &my_thread) = self;
  my_trial = current_trial;
  self->id = pthread_self();
  self->is_python = is_python;
  self->record.tid = own_thread_id();
  self->step = slot < program_threads ? -1 : 0;
  await((wait_reason){.needs_gil = is_python});
  if (!waiter()) return;
  self->record.began_ns = now(CLOCK_MONOTONIC);
  if (slot >= program_threads) point(STEP_ENTRY, is_python ? IN_PYTHON : CALLS);
}

// These two are called with `turn_lock` held.
static void end_trial(void) {
  phase = OVER;
  running = NULL;
  current_trial++;
  FOR_EACH_THREAD(thread) {
    if (thread->state == PARKED) wake(thread);
  }
}

static void finish(sched_thread* thread) {
  absent -= thread->state == ABSENT;
  thread->state = FINISHED;
  thread->is_alive = thread->is_calling = false;
  thread->record.ended_ns = now(CLOCK_MONOTONIC);
  end_spinning();
  note_work();
  if (running == thread) running = NULL;
  if (thread->slot < program_threads && !--unfinished) {
    phase = AWAITING_TEARDOWN;
    if (!director_place) end_trial();
  }
  pass_turn();
}

EXPORT void sched_leave(void) {
  if (me()) disarm_all(my_thread);
  pthread_mutex_lock(&turn_lock);
  if (waiter()) finish(waiter());
  pthread_mutex_unlock(&turn_lock);
  my_thread = my_parallel_thread = NULL;
}

// A key's destructor runs after those of thread-local objects, which may still reach points.
static void leave_now(void* unused) { sched_leave(); }
EXPORT void sched_leave_at_exit(void) { pthread_setspecific(exit_key, &exit_key); }

static void leave_forked_child_alone(void) {
  my_thread = my_parallel_thread = NULL;
  turn_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  phase = OVER;
}

EXPORT void sched_install(void) {
  pthread_key_create(&exit_key, leave_now);
  install_system();
  install_monitor();
  pthread_atfork(NULL, NULL, leave_forked_child_alone);
}

EXPORT void sched_begin(const trial_settings* given) {
  pthread_mutex_lock(&turn_lock);
  end_trial();  // in case the last one failed in its set-up
  settings = *given;
  director = pthread_self();
  director_id = own_thread_id();
  director_place = NULL;
  for (int place = 0; place < settings.thread_count; place++) reset(settings.order[place]);
  program_threads = thread_count = absent = unfinished = next_number = settings.thread_count;
  next_native_number = program_threads + NATIVE_NUMBERS;
  steps_ended = 0;
  phase = RACING;
  end_spinning();
  reset_clock();
  reset_record();
  pthread_mutex_unlock(&turn_lock);
  wake_monitor();
}

// The director is scheduled meanwhile, so that the threads which it starts are adopted.
EXPORT void sched_begin_set_up(void) {
  // In this order, or the monitor could meet a set-up with no thread in it, and take that for a deadlock.
  int slot = reserve_thread(false);
  phase = SETTING_UP;
  threads[slot].is_calling = true;
  enter(slot, true);
}

// With `tears_down`, the started threads stay under control after the program's have left, for good.
EXPORT void sched_end_set_up(int64_t tears_down) {
  sched_thread* self = waiter();
  if (me() && self->state != RUNNING) park(self);
  pthread_mutex_lock(&turn_lock);
  phase = RACING;
  director_place = tears_down ? self : NULL;
  reset_record();
  note_step();
  // The program's threads go first, whatever was started before them.
  for (sched_thread* thread = threads + program_threads; thread < threads + thread_count; thread++) {
    go_to_the_back(thread);
    thread->was_woken = false;
    if (thread->record.number >= 0 || thread->state == FINISHED) continue;
    thread->record.number = next_number++;
    thread->record.path = thread->record.points = 0;
  }
  pthread_mutex_unlock(&turn_lock);
  sched_leave();
}

EXPORT void sched_begin_teardown(void) {
  if (!director_place) return;
  sched_thread* self = director_place;
  pthread_mutex_lock(&turn_lock);
  // A thread that is under way, as in a callback, may finish first. One that never ran need not start.
  go_to_the_back(self);
  for (sched_thread* thread = threads + program_threads; thread < threads + thread_count; thread++)
    if (!thread->record.began_ns) go_to_the_back(thread);
  if (settings.tears_down_first) go_before_the_preempted(self);
  self->state = ABSENT;
  self->is_calling = true;
  absent++;
  phase = TEARING_DOWN;
  director_place = NULL;
  pthread_mutex_unlock(&turn_lock);
  enter(self->slot, true);
}

// For a thread that was given a slot and could not be started.
EXPORT void sched_cancel(int64_t slot) {
  pthread_mutex_lock(&turn_lock);
  finish(&threads[slot]);
  pthread_mutex_unlock(&turn_lock);
}

EXPORT void sched_enter(int64_t slot) { enter(slot, true); }
EXPORT int64_t sched_adopt(void) { return reserve_thread(true); }
EXPORT int64_t sched_current(void) { return waiter() ? waiter()->slot : -1; }
EXPORT int64_t sched_thread_count(void) { return thread_count; }
EXPORT thread_record* sched_record(int64_t slot) { return &threads[slot].record; }
