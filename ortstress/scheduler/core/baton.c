// Decides which actor runs.
#include "core.h"

#include <errno.h>
#include <linux/futex.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// Once every thread has spun this often with no work between, time may as well pass.
enum { SPINS_EACH_WHEN_IDLE = 4 };
// After this many the spinners also sleep, so that a real hang looks asleep to the watchdog.
enum { SPINS_BEFORE_SLEEPING = 2000, IDLE_SLEEP_US = 500 };

actor actors[MAX_ACTORS];
volatile int program_threads, actor_count, free_joiners;
volatile int64_t current_trial = 1;
THREAD_LOCAL int64_t my_trial;
THREAD_LOCAL actor* my_actor;

// Guards every actor's `state`, and the variables from here to the next blank line. No thread is
// ever stopped while it holds this lock, since the core's own code has no points and is never stepped.
pthread_mutex_t baton_lock = PTHREAD_MUTEX_INITIALIZER;
actor* volatile running;
// Actors that have a place and have not arrived. The baton waits for them, or their order would be luck.
static int absent;
// The program's threads that have not left.
static int unfinished;
static enum { OVER, SETTING_UP, RACING, AWAITING_TEARDOWN, TEARING_DOWN } phase;
// The thread that began the trial. If it has a place, it is an actor while it sets up and tears down.
static pthread_t director;
static actor* director_place;
static int64_t last_priority, lapses, idle_spins;

// What each actor sleeps on. Never reset, so a thread that is let go cannot miss its wake-up.
static volatile int wake_ups[MAX_ACTORS];
// NULL while the interpreter has no GIL.
static int (*check_gil)(void);
static bool is_surveying;
// Each place's buffer for a survey. Mapped, since an audit protects the heap.
static site_id* surveyed[MAX_ACTORS];

int64_t now(clockid_t clock) {
  struct timespec time = {0, 0};
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

bool holds_gil(void) { return check_gil && check_gil(); }

void count_lapse(void) { lapses++; }

actor* actor_with_tid(int tid) {
  for (int i = 0; tid && i < actor_count; i++)
    if (actors[i].record.tid == tid) return &actors[i];
  return NULL;
}

actor* first_in_line(void) {
  actor* first = NULL;
  for (actor* a = actors; a < actors + actor_count; a++)
    if (a->state == PARKED && (!first || a->priority < first->priority) && can_go(a)) first = a;
  return first;
}

static void wake(actor* a) {
  __atomic_add_fetch(&wake_ups[a->index], 1, __ATOMIC_SEQ_CST);
  if (a != my_actor) syscall(SYS_futex, &wake_ups[a->index], FUTEX_WAKE_PRIVATE, INT32_MAX, NULL);
}

void pass_baton(void) {
  if (running || phase == OVER || (phase == AWAITING_TEARDOWN && !free_joiners)) return;
  if (absent > (phase == SETTING_UP ? program_threads : 0)) return;
  if (!first_in_line()) resolve_stall();
  running = first_in_line();
  if (!running) return;
  running->state = RUNNING;
  wake(running);
}

// Returns false if the trial ended meanwhile: the thread is free then, and must not touch `self` again.
//
// This is also called from the SIGTRAP handler. That is safe because the trap is synchronous and comes
// only from an instruction of a controlled module. The thread is never inside libc, so it holds none
// of libc's locks, just as if that instruction had been a call to here.
static bool wait_for_turn(actor* self) {
  int saved_errno = errno;
  volatile int* wake_up = &wake_ups[self->index];
  lift_breakpoints(self);
  self->holds_gil = holds_gil();
  pthread_mutex_lock(&baton_lock);
  if (me()) {
    absent -= self->state == ABSENT;
    self->state = PARKED;
    if (running == self) running = NULL;
    pass_baton();
  }
  pthread_mutex_unlock(&baton_lock);
  for (int seen; seen = *wake_up, me() && self->state != RUNNING;)
    syscall(SYS_futex, wake_up, FUTEX_WAIT_PRIVATE, seen, NULL);
  errno = saved_errno;
  if (!me()) return false;
  self->progress++;
  set_breakpoints(self, 0);
  return true;
}

bool park(actor* self) {
  idle_spins = 0;
  return wait_for_turn(self);
}

static void go_to_the_back(actor* self) { self->priority = __atomic_add_fetch(&last_priority, 1, __ATOMIC_RELAXED); }

bool give_way(actor* self) {
  go_to_the_back(self);
  return park(self);
}

// A thread that waits by spinning can always run, so the stalls that it hides are looked for here.
void yield_in_spin(actor* self) {
  int saved_errno = errno;
  if (++idle_spins % (SPINS_EACH_WHEN_IDLE * actor_count) == 0) {
    pthread_mutex_lock(&baton_lock);
    resolve_stall();
    pthread_mutex_unlock(&baton_lock);
  }
  if (idle_spins > SPINS_BEFORE_SLEEPING) usleep(IDLE_SLEEP_US);
  errno = saved_errno;
  go_to_the_back(self);
  wait_for_turn(self);
}

// Returns false if the wait timed out. It returns at once in a free thread, so callers check again.
bool await(wait_reason reason) {
  actor* self = me();
  if (!self) return true;
  self->waits = reason;
  start_timeout(self);
  if (!park(self)) return true;
  self->waits = (wait_reason){0};
  return !self->timed_out;
}

static void reset(int index, int64_t priority) {
  actor* a = &actors[index];
  memset(a, 0, offsetof(actor, armed));
  if (is_surveying && !surveyed[index]) {
    void* memory =
        mmap(NULL, MAX_SURVEYED * sizeof(site_id), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    surveyed[index] = memory == MAP_FAILED ? NULL : memory;
  }
  if (is_surveying) a->record.sites = surveyed[index];
  a->index = index;
  a->priority = priority;
  a->is_alive = 1;
}

// A place for a thread that the caller is about to start, or -1 if there is none.
int reserve_actor(void) {
  int index = -1;
  pthread_mutex_lock(&baton_lock);
  bool may_adopt = me() || (phase != OVER && pthread_equal(pthread_self(), director));
  if (may_adopt && actor_count < MAX_ACTORS) {
    index = actor_count;
    reset(index, ++last_priority);
    actor_count++;
    absent++;
  } else if (may_adopt) {
    lapses++;
  }
  pthread_mutex_unlock(&baton_lock);
  return index;
}

void enter(int index, bool needs_gil) {
  actor* self = my_actor = &actors[index];
  my_trial = current_trial;
  self->id = pthread_self();
  self->record.tid = syscall(SYS_gettid);
  self->step = index < program_threads ? -1 : 0;
  pthread_getcpuclockid(self->id, &self->cpu_clock);
  await((wait_reason){.needs_gil = needs_gil});
  if (!me()) return;
  self->record.began_ns = now(CLOCK_MONOTONIC);
  if (index >= program_threads) point(STEP_ENTRY, needs_gil ? IN_PYTHON : CALLS);
}

// With `baton_lock` held.
static void end_trial(void) {
  phase = OVER;
  running = NULL;
  current_trial++;
  for (actor* a = actors; a < actors + actor_count; a++)
    if (a->state == PARKED) wake(a);
}

static void finish(actor* a) {
  absent -= a->state == ABSENT;
  a->state = FINISHED;
  a->is_alive = 0;
  a->record.ended_ns = now(CLOCK_MONOTONIC);
  idle_spins = 0;
  if (running == a) running = NULL;
  if (a->index < program_threads && !--unfinished) {
    phase = AWAITING_TEARDOWN;
    if (!director_place) end_trial();
  }
  pass_baton();
}

void leave(void) {
  actor* self = me();
  if (self) disarm_all(self);
  pthread_mutex_lock(&baton_lock);
  if (me()) finish(self);
  pthread_mutex_unlock(&baton_lock);
  my_actor = NULL;
}

static void leave_forked_child_alone(void) {
  my_actor = NULL;
  baton_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

EXPORT void sched_install(void) {
  install_trap_handler();
  install_spin_probe();
  install_monitor();
  pthread_atfork(NULL, NULL, leave_forked_child_alone);
}

EXPORT void sched_begin(int64_t count, const int64_t* order, preemption* list, int64_t length, int64_t spin_limit_ns,
                        int (*gil_check)(void), int64_t survey) {
  pthread_mutex_lock(&baton_lock);
  end_trial();  // in case the last one failed in its set-up
  director = pthread_self();
  check_gil = gil_check;
  is_surveying = survey;
  for (int place = 0; place < count; place++) reset(order[place], place);
  program_threads = actor_count = absent = unfinished = last_priority = count;
  lapses = idle_spins = 0;
  phase = RACING;
  director_place = NULL;
  use_preemptions(list, length);
  forget_stalls();
  forget_acquisitions();
  pthread_mutex_unlock(&baton_lock);
  wake_monitor(spin_limit_ns);
}

// The thread that creates the sessions is an actor meanwhile, so that the threads which it starts are adopted.
EXPORT void sched_begin_set_up(void) {
  phase = SETTING_UP;
  enter(reserve_actor(), true);
}

// With `tears_down`, the started threads stay under control after the program's have left, for good.
EXPORT void sched_end_set_up(int64_t tears_down) {
  actor* self = me();
  if (self->state != RUNNING) park(self);
  pthread_mutex_lock(&baton_lock);
  phase = RACING;
  director_place = tears_down ? self : NULL;
  lapses = 0;
  forget_acquisitions();
  // The program's threads go first, whatever was started before them.
  for (int i = program_threads; i < actor_count; i++) go_to_the_back(&actors[i]);
  pthread_mutex_unlock(&baton_lock);
  leave();
}

EXPORT void sched_begin_teardown(void) {
  if (!director_place) return;
  pthread_mutex_lock(&baton_lock);
  // A thread that is under way, as in a callback, may finish first. One that never ran need not start.
  go_to_the_back(director_place);
  for (int i = program_threads; i < actor_count; i++)
    if (!actors[i].record.began_ns) go_to_the_back(&actors[i]);
  director_place->state = ABSENT;
  absent++;
  phase = TEARING_DOWN;
  pthread_mutex_unlock(&baton_lock);
  enter(director_place->index, true);
}

// For a thread that was given a place and could not be started.
EXPORT void sched_cancel(int64_t index) {
  pthread_mutex_lock(&baton_lock);
  finish(&actors[index]);
  pthread_mutex_unlock(&baton_lock);
}

EXPORT void sched_enter(int64_t index) { enter(index, true); }
EXPORT void sched_leave(void) { leave(); }
EXPORT int64_t sched_adopt(void) { return reserve_actor(); }
EXPORT int64_t sched_current(void) { return me() ? my_actor->index : -1; }
EXPORT int64_t sched_actor_count(void) { return actor_count; }
EXPORT step_record* sched_record(int64_t index) { return &actors[index].record; }
EXPORT int64_t sched_lapses(void) { return lapses; }

// A wait of Python code. A negative timeout is none.
EXPORT int64_t sched_wait_while(volatile int* word, int64_t value, site_id site, int64_t timeout_ns,
                                volatile int* holder) {
  actor* self = me();
  if (!self || *word != value) return true;
  if (site) self->site = site;
  // A timeout of zero is still a timeout.
  return await((wait_reason){.word = word,
                             .mask = -1,
                             .value = value,
                             .holder = holder,
                             .needs_gil = true,
                             .timeout_ns = timeout_ns < 0 ? 0 : timeout_ns + 1,
                             .is_virtual = true});
}
