// system.h on any POSIX system: no hooks, so threads switch only at the points and waits that the host declares.
#include "../core.h"

#include <sched.h>
#include <sys/wait.h>

static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
volatile bool is_watching;

static void forget_sleepers(void) {
  sleep_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

void install_system(void) { pthread_atfork(NULL, NULL, forget_sleepers); }

void sleep_while(volatile int* word, int value) {
  pthread_mutex_lock(&sleep_lock);
  if (*word == value) pthread_cond_wait(&woken, &sleep_lock);
  pthread_mutex_unlock(&sleep_lock);
}

void wake_sleepers(volatile int* word) {
  pthread_mutex_lock(&sleep_lock);
  pthread_cond_broadcast(&woken);
  pthread_mutex_unlock(&sleep_lock);
}

int own_thread_id(void) {
  static int last;
  static THREAD_LOCAL int own;
  return own ? own : (own = __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED));
}

// Nothing tells a thread that waits from one that works, so all its time counts against the spin limit.
int64_t cpu_time_of(sched_thread* thread) { return now(CLOCK_MONOTONIC); }
bool is_asleep(sched_thread* thread) { return thread->state == FINISHED; }

// Any child that has not ended may be at work. Other threads cannot be seen.
int look_outside(void) {
  siginfo_t child = {.si_signo = 0};
  return !waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) && !child.si_pid ? CHILDREN_AT_WORK : 0;
}

void write_stacks(void) { raise(SIGUSR1); }

EXPORT void sched_lock(void* lock, site_id site) {
  point(site, IN_PYTHON);
  while (__atomic_exchange_n((int*)lock, 1, __ATOMIC_ACQUIRE)) {
    if (!waiter()) sched_yield();
    await((wait_reason){.word = lock, .mask = -1, .value = 1, .needs_gil = true});
  }
}

EXPORT void sched_unlock(void* lock, site_id site) {
  __atomic_store_n((int*)lock, 0, __ATOMIC_RELEASE);
  point(site, IN_PYTHON);
}

// The rest needs hooks.
void prepare_monitor_thread(void) {}
void sample(sched_thread* thread) {}
uintptr_t address_of(site_id site) { return 0; }
void arm(sched_thread* self, preemption* due) {}
void end_walks_at(sched_thread* self, site_id site) {}
void disarm_all(sched_thread* self) {}
void set_breakpoints(sched_thread* self, uintptr_t except) {}
void lift_breakpoints(sched_thread* self) {}
int controlled_frames(site_id* frames, int most) { return 0; }
void forget_released_mutexes(sched_thread* self) {}
void watch_point(sched_thread* self, point_kind kind) {}
EXPORT int64_t sched_has_hooks(void) { return false; }
EXPORT int64_t sched_orders_memory_weakly(void) { return false; }
EXPORT int64_t sched_is_emulated(void) { return false; }
EXPORT int64_t sched_attach(const char* path) { return -1; }
EXPORT int64_t sched_attach_loaded(const char* path) { return -1; }
EXPORT void sched_follow_loads(const char* left_alone) {}
EXPORT int64_t sched_module_count(void) { return 0; }
EXPORT int64_t sched_module_number(int64_t index) { return 0; }
EXPORT const char* sched_module_path(int64_t index) { return ""; }
EXPORT void sched_add_module_data(uintptr_t begin, uintptr_t end) {}
EXPORT void sched_bypass_hooks(int64_t bypasses) {}
EXPORT void sched_hook_waits(void) {}
EXPORT void sched_hold_threads(int64_t group) {}
EXPORT void sched_release_threads(int64_t adopts) {}
EXPORT void sched_start_held_threads(int64_t group) {}
EXPORT int64_t sched_plant_marks(void) { return 0; }
EXPORT void sched_keep_next_fork(int64_t report_pipe, int64_t to_close) {}
EXPORT void stacks_install(void) {}
EXPORT void stacks_prepare_thread(void) {}
