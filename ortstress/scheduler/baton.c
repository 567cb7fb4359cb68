// Decides which actor runs.
#include "core.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WATCH_NS = 2000000, ASLEEP_NS = 25000000, ASLEEP_LOOKS = 8 };

__thread actor* me;
static actor actors[MAX_ACTORS];
static actor* running;
static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;
static preemption* preemptions;
static int64_t actor_count, arrived, preemption_count, last_priority, spin_limit_ns, lapses;
static int (*thread_holds_gil)(void);

static int64_t now(clockid_t clock) {
  struct timespec time = {0, 0};
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

actor* actor_with_tid(int tid) {
  for (int i = 0; tid && i < actor_count; i++)
    if (actors[i].tid == tid) return &actors[i];
  return NULL;
}

static int mutex_is_taken(actor* a) { return a->awaited_mutex && a->awaited_mutex->__data.__lock; }

static actor* gil_holder_against(actor* a) {
  for (int i = 0; a->needs_gil && i < actor_count; i++)
    if (&actors[i] != a && actors[i].state == PARKED && actors[i].holds_gil) return &actors[i];
  return NULL;
}

static int can_go(actor* a) {
  return !mutex_is_taken(a) && !(a->awaited_word && *a->awaited_word == a->word_value) && !gil_holder_against(a);
}

static actor* first_in_line(void) {
  actor* first = NULL;
  for (actor* a = actors; a < actors + actor_count; a++)
    if (a->state == PARKED && (!first || a->priority < first->priority) && can_go(a)) first = a;
  return first;
}

static actor* blocker_of(actor* a) {
  if (a->state != PARKED) return NULL;
  return mutex_is_taken(a) ? actor_with_tid(a->awaited_mutex->__data.__owner) : gil_holder_against(a);
}

static void exit_if_deadlocked(void) {
  for (actor* start = actors; start < actors + actor_count; start++) {
    actor* a = blocker_of(start);
    for (int hops = 0; a && a != start && a->state != FINISHED && hops < actor_count; hops++) a = blocker_of(a);
    if (!a || (a != start && a->state != FINISHED)) continue;
    for (actor *waiter = actors, *holder; waiter < actors + actor_count; waiter++)
      if ((holder = blocker_of(waiter)))
        dprintf(2, "ortstress-deadlock %d %s %d %ld\n", waiter->index, mutex_is_taken(waiter) ? "mutex" : "gil",
                holder->index, waiter->site);
    raise(SIGUSR1);  // writes every thread's stack
    _exit(DEADLOCK_STATUS);
  }
}

static void pass_baton(void) {
  if (running || arrived < actor_count) return;
  running = first_in_line();
  if (!running) return exit_if_deadlocked();
  running->state = RUNNING;
  sem_post(&running->go);
}

static int is_asleep(actor* a) {
  char text[128] = "";
  snprintf(text, sizeof text, "/proc/self/task/%d/stat", a->tid);
  int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 1;  // without /proc, a lapse is safer than a hang
  ssize_t size = read(file, text, sizeof text - 1);
  close(file);
  text[size > 0 ? size : 0] = 0;
  char* name_end = strrchr(text, ')');
  return name_end && name_end[2] == 'S';
}

static void watch_running(void) {
  static actor* watched;
  static int64_t ticks, cpu_then, awake_then, looks;
  if (!running) return;
  if (running != watched || running->ticks != ticks) {
    watched = running, ticks = running->ticks, cpu_then = now(running->cpu_clock);
    awake_then = now(CLOCK_MONOTONIC), looks = 0;
  } else if (!is_asleep(running)) {
    awake_then = now(CLOCK_MONOTONIC), looks = 0;
  }
  int stuck = ++looks > ASLEEP_LOOKS && now(CLOCK_MONOTONIC) - awake_then > ASLEEP_NS;
  if ((stuck || now(running->cpu_clock) - cpu_then > spin_limit_ns) && first_in_line()) {
    running->state = ADRIFT;
    running = watched = NULL;
    lapses++;
  }
}

static void step_aside(actor_state state) {
  pthread_mutex_lock(&table);
  arrived += me->state == ABSENT;
  me->state = state;
  if (running == me) running = NULL;
  pass_baton();
  pthread_mutex_unlock(&table);
}

static void park(void) {
  me->holds_gil = thread_holds_gil();
  step_aside(PARKED);
  for (;;) {
    int64_t until = now(CLOCK_REALTIME) + WATCH_NS;
    if (!sem_timedwait(&me->go, &(struct timespec){until / 1000000000, until % 1000000000})) break;
    pthread_mutex_lock(&table);
    watch_running();
    pass_baton();
    pthread_mutex_unlock(&table);
  }
  me->ticks++;
}

void give_way(void) {
  me->priority = __atomic_add_fetch(&last_priority, 1, __ATOMIC_RELAXED);
  park();
}

void preempt(preemption* due, int64_t site) {
  due->parked_at = site;
  due->parked_ns = now(CLOCK_MONOTONIC);
  give_way();
  due->resumed_ns = now(CLOCK_MONOTONIC);
}

// A walk that reaches the next point ends there.
static void end_walk_at(int64_t site) {
  preemption* overdue = me->walking;
  if (!overdue) return;
  stop_walk();
  preempt(overdue, site);
}

static int is_outranked(void) {
  for (actor* a = actors; a < actors + actor_count; a++)
    if (a->state == PARKED && a->priority < me->priority && can_go(a)) return 1;
  return 0;
}

void point(int64_t site, int needs_gil) {
  step_record* record = me->record;
  // A sum, because ORT iterates over salted hash tables: the order of calls is noise.
  uint64_t mixed = (uint64_t)site * 0x9E3779B97F4A7C15ULL;
  record->path = (int64_t)((uint64_t)record->path + (mixed ^ mixed >> 29));
  if (record->points < record->capacity) record->sites[record->points] = site;
  record->points++, me->ticks++, me->site = site, me->needs_gil = needs_gil;
  end_walk_at(site);
  preemption* to_walk = NULL;
  for (preemption* p = preemptions; p < preemptions + preemption_count; p++) {
    if (p->site != site || p->thread != me->index || p->step != me->step || p->seen++ != p->nth) continue;
    if ((p->address || p->instructions) && address_of(site))
      to_walk = p;
    else
      preempt(p, site);
  }
  if (me->state != RUNNING || !can_go(me) || is_outranked()) park();
  me->needs_gil = 0;
  if (to_walk) start_walk(to_walk, site);
}

// Others may run while we wait, so a walk's breakpoint is lifted meanwhile.
static void park_between_points(int needs_gil) {
  preemption* walking = me->walking;
  if (walking) stop_walk();
  me->needs_gil = needs_gil;
  park();
  me->needs_gil = 0;
  if (walking) start_walk(walking, me->site);
}

void await_mutex(pthread_mutex_t* mutex) {
  me->awaited_mutex = mutex;
  park_between_points(!address_of(me->site));
  me->awaited_mutex = NULL;
}

void await_word(volatile int* word, int value, int needs_gil) {
  me->word_value = value, me->awaited_word = word;
  park_between_points(needs_gil);
  me->awaited_word = NULL;
}

static void leave_forked_child_alone(void) { me = NULL; }

EXPORT void sched_install(int (*gil_check)(void)) {
  thread_holds_gil = gil_check;
  install_trap_handler();
  pthread_atfork(NULL, NULL, leave_forked_child_alone);
}

EXPORT void sched_begin(int64_t count, const int64_t* order, preemption* list, int64_t length, int64_t spin_ns) {
  memset(actors, 0, count * sizeof *actors);
  for (int place = 0; place < count; place++) {
    actor* a = &actors[order[place]];
    a->index = order[place], a->priority = place;
    sem_init(&a->go, 0, 0);
  }
  actor_count = last_priority = count, arrived = lapses = 0, running = NULL;
  preemptions = list, preemption_count = length, spin_limit_ns = spin_ns;
  forget_acquisitions();
}

EXPORT void sched_enter(int64_t index, step_record* record) {
  me = &actors[index];
  me->tid = syscall(SYS_gettid), me->record = record, me->needs_gil = 1, me->step = -1;
  pthread_getcpuclockid(pthread_self(), &me->cpu_clock);
  park();
}

EXPORT void sched_begin_step(int64_t step) {
  me->step = step;
  me->record->path = me->record->points = me->record->held_count = 0;
  point(STEP_ENTRY, 1);
}

EXPORT void sched_point(int64_t site) {
  if (me) point(site, 1);
}

// Returns whether the thread is an actor, and so has waited.
EXPORT int64_t sched_await_word(volatile int* word, int64_t value) {
  if (me) await_word(word, value, 1);
  return me != NULL;
}

EXPORT void sched_leave(void) {
  stop_walk();
  step_aside(FINISHED);
  me = NULL;
}

EXPORT int64_t sched_lapses(void) { return lapses; }
