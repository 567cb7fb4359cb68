// The scheduler's C core, for Linux on x86-64 with glibc. docs/scheduler.md explains the design.
//
// Guarantees:
// - One actor runs at a time: the one that holds the baton.
// - The scheduler causes no hang. Parked actors watch the running one, and pass the baton on if it
//   sleeps or spins in something that is not modelled here. That is counted as a lapse.
// - A deadlock is declared only for a cycle of real owners, or a lock whose owner has finished.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))

// Shared with data/trial.py, data/journal.py and native.py.
enum { MODULE_SHIFT = 40, STEP_ENTRY = 1, DEADLOCK_STATUS = 86 };
enum { MAX_ACTORS = 256, MAX_HELD = 8, MAX_ACQUISITIONS = 512, MAX_WALK = 2048 };

typedef struct {
  int64_t thread, step, site, nth, address, instructions;
  int64_t seen, parked_at, parked_ns, resumed_ns, walked;
  int64_t* walk;  // MAX_WALK cells for the addresses stepped over, or NULL
} preemption;

typedef struct {
  int64_t thread, lock, site, count, held[MAX_HELD];
} acquisition;

typedef struct {
  int64_t path, points, held_count, held_sites[MAX_HELD];
  int64_t capacity, *sites;
} step_record;

typedef enum { ABSENT, PARKED, RUNNING, ADRIFT, FINISHED } actor_state;

typedef struct {
  volatile actor_state state;
  int index, tid;
  int64_t priority, step, site;
  volatile int64_t ticks;
  clockid_t cpu_clock;
  sem_t go;
  int needs_gil, holds_gil;
  pthread_mutex_t* awaited_mutex;
  volatile int* awaited_word;
  int word_value;
  pthread_mutex_t* held[MAX_HELD];
  step_record* record;
  preemption* volatile walking;  // reached its site, and is on its way to an instruction
} actor;

extern __thread actor* me __attribute__((tls_model("initial-exec")));

// baton.c
void point(int64_t site, int needs_gil);
void preempt(preemption* due, int64_t site);
void give_way(void);
void await_mutex(pthread_mutex_t* mutex);
void await_word(volatile int* word, int value, int needs_gil);
actor* actor_with_tid(int tid);

// hooks.c: 0 for what lies outside the controlled modules.
int64_t site_of(uintptr_t address);
uintptr_t address_of(int64_t site);

// locks.c
int lock_at(pthread_mutex_t* mutex, int64_t site, int needs_gil);
int unlock_at(pthread_mutex_t* mutex, int64_t site, int needs_gil);
void note_held(pthread_mutex_t* mutex, int64_t site);
void forget_acquisitions(void);

// stepping.c
void install_trap_handler(void);
void start_walk(preemption* due, int64_t from);
void stop_walk(void);
