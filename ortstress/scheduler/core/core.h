// The scheduler: it owns every wait and the one clock. docs/architecture.md explains the design.
// The files of this folder need only POSIX. What they ask of a system is in system.h.
//
// Guarantees:
// - One thread runs at a time: the one that has the turn.
// - A timeout expires, and a wait for the outside ends, only at a stall: when no thread can run.
// - The scheduler causes no hang. A monitor thread watches the running one, and passes the turn on if it
//   sleeps or spins in something that is not declared here. That is counted as a loss of control.
// - Controlled code cannot tell: errno, registers, signal masks and signal handlers stay as it left them.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>

#include "api.h"

// This model of thread-local storage never allocates, so signal handlers may use it.
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

// Preemptions of one thread that may be on their way to an instruction at once.
enum { MAX_ARMED = 512 };
enum { MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND };

typedef enum {
  ABSENT,        // has a place in the trial, and has not arrived
  PARKED,        // waits for the turn
  RUNNING,       // has it
  UNCONTROLLED,  // runs without it: until its next point after a loss of control, or in a parallel trial
  FINISHED,      // has left
} thread_state;

// Who can end a wait for the outside.
typedef enum {
  THIS_PROCESS,  // as for a pair of sockets
  A_CHILD,       // or this process, as for a pipe
  ANYONE,
} outside_party;

struct sched_thread;

// Why a parked thread cannot go on. It can once `(*word & mask) != value`, or its time is up.
typedef struct {
  volatile int* word;
  int mask, value;
  // Who must act first, if that is known. At most one of the three is set.
  volatile int* owner_id;  // the kernel's id of a mutex's owner
  struct sched_thread *holder, *joined;
  // The condition variable, whose notification changes `word`.
  void* condition;
  // For a wait for the outside, which has no word. Any thread may call these with `subject`.
  bool (*is_ready)(void* subject);
  outside_party (*party)(void* subject);
  void* subject;
  // 0 for no limit.
  int64_t timeout_ns;
  // SLEEPS and the like.
  int flags;
  // Tells one timed wait of a thread from another.
  int64_t place;
  // Whether the thread goes on by taking the GIL.
  bool needs_gil;
} wait_reason;

// A thread that is preempted stands still until the others can do no more, and so does one that rests.
typedef struct {
  enum { NOT_HELD, PREEMPTED, HELD, RESTING } state;
  // How many timeouts may still expire meanwhile, and for a rest, which.
  int64_t timeouts, timers;
  int64_t began_stalled_ns;
  preemption* cause;
} hold;

// A thread writes its own fields while it runs. While it is parked, and for `state`, `turn_lock` guards them.
typedef struct sched_thread {
  volatile thread_state state;
  int slot;
  // The lowest that can run does.
  int64_t priority;
  int64_t step;
  // Its latest point.
  site_id site;
  // Counts every sign of life, so that the monitor can tell work from a stall.
  volatile int64_t progress;
  // Points since it last allocated, weighted: polling passes many of those, and work does not.
  int64_t polling;
  pthread_t id;
  bool is_python;
  // It is in a step, or it is the director.
  bool is_calling;
  // A call, or work that a call set off, started it or last woke it.
  bool was_started_by_call, was_woken;
  // While parked: whether it keeps others out of Python, and whether it only gave way in a busy loop.
  bool holds_gil, is_spinning;
  wait_reason waits;
  hold hold;
  // On the trial's clock, and on that of the real time which has been spent in stalls.
  int64_t deadline, began_stalled_ns;
  int64_t last_timeout_place, clock_readings;
  bool timed_out, is_back;
  volatile int is_notified, is_alive;
  // The mutexes of `record.held_sites`.
  pthread_mutex_t* held[MAX_HELD];
  thread_record record;
  // Preemptions whose point has been passed, and whose instruction has not been reached.
  int armed_count;
  preemption* armed[MAX_ARMED];
} sched_thread;

#define FOR_EACH_THREAD(name) for (sched_thread* name = threads; name < threads + thread_count; name++)

// turns.c
extern sched_thread threads[MAX_THREADS];
// The program's threads come first, and those that were started follow.
extern volatile int program_threads, thread_count;
// Threads that run free and wait for a thread to end. Changed atomically.
extern volatile int free_joiners;
extern trial_settings settings;
// No thread is ever stopped while it holds this, since the core's own code has no points and is never stepped.
extern pthread_mutex_t turn_lock;
extern sched_thread* volatile running;
// Bumped when a trial ends, which frees at once every thread that was still under its control.
extern volatile int64_t current_trial;
extern THREAD_LOCAL int64_t my_trial;
extern THREAD_LOCAL sched_thread *my_thread, *my_parallel_thread;
// The calling thread, or NULL if it runs free. Ask again after anything that may have parked.
static inline sched_thread* me(void) { return my_trial == current_trial ? my_thread : NULL; }
// The same for waits, which are owned in a parallel trial too.
static inline sched_thread* waiter(void) { return me() || my_trial != current_trial ? me() : my_parallel_thread; }

bool is_in_python(void);
bool holds_gil(void);
sched_thread* first_in_line(void);
sched_thread* thread_with_id(int tid);
bool is_anyone_arriving(void);
// These two are called with `turn_lock` held.
int64_t python_threads_in_line(void);
void go_before_the_preempted(sched_thread* thread);
void pass_turn(void);
bool park(sched_thread* self);
bool give_way(sched_thread* self, preemption* cause);
// `is_proven`: it has said so, by a pause or a yield. Otherwise it may just be working without allocating.
void yield_in_spin(sched_thread* self, bool is_proven);
void leave_turn(sched_thread* self);
bool await_turn(sched_thread* self);
void go_to_the_back(sched_thread* self);
void wake(sched_thread* thread);
// Some thread has done real work, so the spins so far show no stall.
void end_spinning(void);

// trial.c
typedef enum { OVER, SETTING_UP, RACING, AWAITING_TEARDOWN, TEARING_DOWN, DEADLOCKED } trial_phase;
extern volatile trial_phase phase;
// Threads that have a place and have not arrived. The turn waits for them, or their order would be luck.
extern int absent;
int reserve_thread(bool is_python);
void enter(int slot, bool is_python);
bool is_director_id(int tid);

// waits.c
extern THREAD_LOCAL bool is_muted;
// Returns false if the wait timed out. It returns at once in a free thread, so callers check again.
bool await(wait_reason reason);
bool is_blocked(sched_thread* thread);
bool can_go(sched_thread* thread);
bool awaits_time(sched_thread* thread);
bool awaits_outside(sched_thread* thread);
// The thread that must act before this one can, if that is known.
sched_thread* blocker_of(sched_thread* thread);

// All that follows, up to record.c, is called with `turn_lock` held.
// clock.c
int64_t now(clockid_t clock);
extern volatile int64_t clock_ns;
// The real time that has been spent in stalls. Only that counts against a wait for the outside.
extern int64_t stalled_ns;
void reset_clock(void);
void count_stalled_time(void);
void note_work(void);
void note_step(void);
void start_timer(sched_thread* self);
bool is_really_due(sched_thread* thread);
bool is_polling_for_ever(void);
// It is in a call, or at work that a call has set off. A thread that only wakes on a timer is not.
bool is_at_work(sched_thread* thread);
typedef enum { NOTHING_ELSE_TO_DO, IN_A_HOLD, IN_REAL_TIME } expiry;
void expire(sched_thread* thread, expiry how);

// stalls.c. `spinners` says what the threads that could still run are doing.
typedef enum { NO_SPINNERS, IDLE_SPINNERS, LONG_IDLE_SPINNERS, BUSY_SPINNERS } spinners;
void resolve_stall(spinners others);
// Returns whether the preempted thread, which is first in line, must stand still a while longer.
bool begin_hold(sched_thread* thread);

// deadlocks.c
void end_if_owners_deadlock(bool outside_is_busy);
void end_in_deadlock(void);
// On the monitor's thread, without the lock.
void report_deadlock(void);

// record.c
extern trial_record record;
void reset_record(void);
void record_choice(int kind, sched_thread* taken, bool (*is_possible)(sched_thread*));

// monitor.c
void install_monitor(void);
void wake_monitor(void);

// points.c
typedef enum { CALLS, ALLOCATES, TAKES_GIL, IN_PYTHON } point_kind;
extern volatile int steps_ended;
void point(site_id site, point_kind kind);
// For a library that has let go of the GIL and is about to take it again, whether or not it is controlled.
void point_before_taking_gil(void);
void note_stop(preemption* due, site_id site);

// For a host in C, as linux/program/ is. Each may be NULL. The last two are called with `turn_lock` held.
typedef struct {
  void (*point)(sched_thread* self, site_id site, point_kind kind);
  void (*choice)(int kind, sched_thread* taken);
  void (*deadlock)(void);
} trial_observer;
extern trial_observer observer;

#include "system.h"
