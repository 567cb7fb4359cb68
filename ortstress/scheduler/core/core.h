// The scheduler's C core, for Linux on x86-64 with glibc. docs/scheduler.md explains the design.
//
// Guarantees:
// - One actor runs at a time: the one that holds the baton.
// - The scheduler causes no hang. A monitor thread watches the running actor, and passes the baton on
//   if it sleeps or spins in something that is not modelled here. That is counted as a lapse.
// - A deadlock is declared only for a cycle of real owners, or a lock whose owner has finished.
// - Controlled code cannot tell: errno, registers, signal masks and signal handlers stay as it left them.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>
#include <ucontext.h>

#define EXPORT __attribute__((visibility("default")))
// This model of thread-local storage never allocates, so signal handlers may use it.
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

// A place in code: see data/sites.py.
typedef int64_t site_id;

// Shared with data/sites.py, data/journal.py and scheduler/binding.py.
enum { MODULE_SHIFT = 40, STEP_ENTRY = 1, ORT_MODULE = 1, DEADLOCK_STATUS = 86 };
enum { MAX_HELD = 8, MAX_ACQUISITIONS = 512, MAX_WALK = 2048, MAX_FRAMES = 24, MAX_SURVEYED = 1 << 17 };
// 256 for a program's threads, and as many again for those that are started in a trial.
enum { MAX_ACTORS = 512 };
// Preemptions of one thread that may be on their way to an instruction at once.
enum { MAX_ARMED = 512 };
enum { PAGE = 4096, TRAP_FLAG = 0x100, INT3 = 0xCC, MILLISECOND = 1000000 };

// Python owns the array of these. Only the thread that one names touches it during a trial.
typedef struct {
  // As Preemption and Position in data/trial.py.
  int64_t thread, step, site, nth, address, instructions, passes;
  // Points met at `site`, arrivals at `address`, and instructions stepped since.
  int64_t seen, arrivals, walked;
  // Where the thread stopped, or 0 if it never did, and from when to when.
  int64_t parked_at, parked_ns, resumed_ns;
  // In a survey: MAX_WALK cells for the sites stepped over, and MAX_FRAMES for the stack at the stop. Else NULL.
  site_id *walk, *stack;
} preemption;

typedef struct {
  int64_t thread, lock, site, count, held[MAX_HELD];
} acquisition;

// What an actor's current step has passed and holds. Python reads it between steps.
typedef struct {
  int64_t path, points, held_count, held_sites[MAX_HELD];
  // In a survey: the first MAX_SURVEYED points' sites. Else NULL.
  site_id* sites;
  // The kernel's id of the thread, and when it first ran and left.
  int64_t tid, began_ns, ended_ns;
} step_record;

typedef enum {
  ABSENT,    // has a place in the trial, and has not arrived
  PARKED,    // waits for the baton
  RUNNING,   // holds it
  ADRIFT,    // lost it in a lapse, and runs free until its next point
  FINISHED,  // has left
} actor_state;

struct actor;

// Why a parked actor cannot go on. It can once `(*word & mask) != value`, or its time is up.
typedef struct {
  volatile int* word;
  int mask, value;
  // Who must act first, if that is known. At most one of the three is set.
  pthread_mutex_t* mutex;
  volatile int* holder;  // an actor's index plus one, or 0
  struct actor* joined;
  // The condition variable, whose notification changes `word`.
  void* condition;
  // 0 for no limit. A virtual timeout also runs out as soon as nothing else can happen.
  int64_t timeout_ns;
  bool is_virtual;
  // Whether the thread goes on by taking the GIL.
  bool needs_gil;
} wait_reason;

// A field is written only by the actor's own thread, unless it says "baton": then `baton_lock` guards it.
// Other threads read an actor's fields only while it is parked, when they cannot change.
typedef struct actor {
  volatile actor_state state;  // baton
  int index;
  // The lowest that can run does.
  int64_t priority;
  int64_t step;
  // Its latest point.
  site_id site;
  // Counts every sign of life, so that the monitor can tell work from a stall.
  volatile int64_t progress;
  // Points since it last allocated, weighted: polling passes many of those, and work does not.
  int64_t polling;
  clockid_t cpu_clock;
  pthread_t id;
  // While parked: whether it keeps others out of Python.
  bool holds_gil;
  wait_reason waits;
  int64_t real_deadline, virtual_deadline;
  bool timed_out;  // baton
  volatile int is_notified, is_alive;
  // The mutexes of `record.held_sites`.
  pthread_mutex_t* held[MAX_HELD];
  step_record record;
  // Preemptions whose point has been passed, and whose instruction has not been reached.
  int armed_count;
  preemption* armed[MAX_ARMED];
} actor;

// baton.c
extern actor actors[MAX_ACTORS];
// The program's threads come first, and those that were started follow.
extern volatile int program_threads, actor_count;
// Threads that are no actors and wait for a thread to end. Changed atomically.
extern volatile int free_joiners;
extern pthread_mutex_t baton_lock;
extern actor* volatile running;
// Bumped when a trial ends, which frees at once every thread that was still under its control.
extern volatile int64_t current_trial;
extern THREAD_LOCAL int64_t my_trial;
extern THREAD_LOCAL actor* my_actor;
// The calling thread's actor, or NULL if it runs free. Ask again after anything that may have parked.
static inline actor* me(void) { return my_trial == current_trial ? my_actor : NULL; }

int64_t now(clockid_t clock);
bool holds_gil(void);
actor* first_in_line(void);
actor* actor_with_tid(int tid);
void pass_baton(void);
bool park(actor* self);
bool give_way(actor* self);
void yield_in_spin(actor* self);
bool await(wait_reason reason);
void count_lapse(void);
int reserve_actor(void);
void enter(int index, bool needs_gil);
void leave(void);

// stalls.c: all are called with `baton_lock` held.
bool can_go(actor* a);
bool awaits_time_or_notice(void);
void start_timeout(actor* self);
void resolve_stall(void);
void forget_stalls(void);

// monitor.c
void install_monitor(void);
void wake_monitor(int64_t spin_limit_ns);

// points.c
typedef enum { CALLS, ALLOCATES, TAKES_GIL, IN_PYTHON } point_kind;
void point(site_id site, point_kind kind);
void note_stop(preemption* due, site_id site);
void use_preemptions(preemption* list, int64_t count);

// imports.c: 0 for what lies outside the controlled modules.
site_id site_of(uintptr_t address);
uintptr_t address_of(site_id site);
typedef struct {
  const char* name;
  void* hook;
  // Receives the function that the hook stands before.
  void** real;
} hook_row;
// Tables of hooks, each ending in an empty row.
extern const hook_row allocator_hooks[], release_hooks[], call_hooks[], lock_hooks[], blocking_hooks[], thread_hooks[],
    signal_hooks[], hidden_state_hooks[], notifying_hooks[];
void redirect_everywhere(const hook_row* table);
void redirect_in_cxx_runtime(const hook_row* table);
typedef struct {
  uintptr_t begin, end;
} span;
// Each controlled module's writable data, and what it mapped while it was loaded.
extern span module_data[];
extern int module_data_count;

// The site that called a hook, if the thread is under control.
#define CALLER (me() ? site_of((uintptr_t)__builtin_return_address(0)) : 0)
// Declares a hook and the pointer to its real function.
#define HOOK(result, name, ...)              \
  static result (*real_##name)(__VA_ARGS__); \
  static result hook_##name(__VA_ARGS__)
#define ROW(name) {#name, (void*)hook_##name, (void**)&real_##name}

// locks.c
int lock_at(pthread_mutex_t* mutex, site_id site, bool needs_gil);
int unlock_at(pthread_mutex_t* mutex);
void forget_acquisitions(void);

// threads.c
extern bool adopts_threads;
void start_held_threads_free(void);

// stepping.c
void install_trap_handler(void);
void arm(actor* self, preemption* due);
void end_walks_at(actor* self, site_id site);
void disarm_all(actor* self);
void set_breakpoints(actor* self, uintptr_t except);
void lift_breakpoints(actor* self);
void step_next(ucontext_t* context, bool steps);

// spins.c
#define SAMPLE_SIGNAL (SIGRTMIN + 5)
void install_spin_probe(void);
bool pass_mark(greg_t* registers);
bool continue_probe(actor* self, ucontext_t* context);

// signals.c
void take_signal(int number, void (*handler)(int, siginfo_t*, void*), int flags);
void pass_signal_on(int number, siginfo_t* info, void* context);

// stacks.c
int controlled_frames(site_id* frames, int most);
EXPORT void stacks_prepare_thread(void);
