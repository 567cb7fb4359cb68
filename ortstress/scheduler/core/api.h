// What the scheduler offers to its host, which is Python or a program in C.
//
// scheduler/binding.py reads this file, so it keeps to plain forms: enums, structs of integers, pointers and
// arrays, and one EXPORT for each function or variable.
#ifndef ORTSTRESS_API_H
#define ORTSTRESS_API_H
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// A place in code: see model/sites.py.
typedef int64_t site_id;

// Shared with model/sites.py, model/journal.py and model/trial.py.
enum { MODULE_SHIFT = 40, STEP_ENTRY = 1, TAKING_GIL = 2, ORT_MODULE = 1 };
enum { DEADLOCK_STATUS = 86, NATIVE_NUMBERS = 512 };
enum { MAX_HELD = 8, MAX_ACQUISITIONS = 512, MAX_WALK = 2048, MAX_FRAMES = 24, MAX_SURVEYED = 131072 };
// 256 for a program's threads, and the rest for those that are started in a trial.
enum { MAX_THREADS = 1024, MAX_CHOICES = 4096, MAX_ALTERNATIVES = 8 };

// The host owns the array of these. Only the thread that one names touches it during a trial.
typedef struct {
  // As Preemption and Position in model/trial.py.
  int64_t thread, step, site, nth, address, instructions, passes, timeouts;
  // Points met at `site`, arrivals at `address`, and instructions stepped since.
  int64_t seen, arrivals, walked;
  // Where the thread stopped, or 0 if it never did, and from when to when.
  int64_t parked_at, parked_ns, resumed_ns;
  // Whether a timeout could have expired, had it stood still for longer.
  int64_t could_wait;
  // In a survey: MAX_WALK cells for the sites stepped over, and MAX_FRAMES for the stack at the stop. Else NULL.
  site_id* walk;
  site_id* stack;
} preemption;

// The arrays must outlive the trial.
typedef struct {
  // The program's threads, the first in line first.
  int64_t thread_count;
  const int64_t* order;
  int64_t preemption_count;
  preemption* preemptions;
  // For a serial run: the thread of each step. A step begins when the one before it has ended.
  int64_t sequence_length;
  const int64_t* sequence;
  // For each signal that finds several waiters: which of them it wakes. Beyond these, the first.
  int64_t wake_count;
  const int64_t* wakes;
  // With `follows_turns`, a thread runs until it waits or is preempted. Whenever several Python threads could run
  // next, the next of `turns` does. Beyond these, the first in line.
  int64_t follows_turns, turn_count;
  const int64_t* turns;
  // A thread that is started gets in line before those that are preempted.
  int64_t new_threads_go_first;
  // So does the director, when it tears down.
  int64_t tears_down_first;
  // A thread that computes this long without a point may be spinning on something that a parked one holds.
  int64_t spin_limit_ns;
  int64_t is_survey;
  // All threads that can run do, at once. The scheduler owns only their waits and the clock.
  int64_t is_parallel;
  // The process ends with the trial, and its waits are all hooked. Then time is skipped, and every deadlock is seen.
  int64_t owns_process;
  // Native threads are numbered from NATIVE_NUMBERS after the program's, so that they do not shift Python's.
  int64_t numbers_native_apart;
  // int (*)(void), or NULL: whether the calling thread is inside the interpreter. With a GIL, it then holds that.
  void* is_in_python;
  int64_t has_gil;
  // void (*)(void), or NULL. It is called on a thread of its own, while all others stand still.
  void* on_deadlock;
  // Or NULL. It is 1 while the trial waits for something outside, which a watchdog must not take for a hang.
  int64_t* waits_outside;
} trial_settings;

// One thread. `path` to `sites` tell of its current step, and are read between steps.
typedef struct {
  int64_t path, points, held_count, held_sites[MAX_HELD];
  // Counted from 1, or 0 for none: the last point before the GIL was taken, and the first with a mutex held there.
  int64_t last_gil_point, locked_gil_point;
  // In a survey: the first MAX_SURVEYED points' sites. Else NULL.
  site_id* sites;
  // How a schedule names it. A Python thread that the set-up started has -1 until the set-up ends.
  int64_t number;
  // The kernel's id of the thread, and when it first ran and left.
  int64_t tid, began_ns, ended_ns;
  // Its timeouts so far, and those that expired only because another thread, or the outside, was slow.
  int64_t timeouts, early_timeouts;
  // Its sleeps that ended while a preempted thread stood still, and those that lasted in real time.
  int64_t held_sleeps, real_sleeps;
} thread_record;

// A lock that was taken while others were held.
typedef struct {
  int64_t thread, lock, site, count, held[MAX_HELD];
} acquisition;

// WHO_TAKES_GIL is listed only with `follows_turns`: a library has let go of the GIL, and its thread goes on.
enum { WHO_RUNS = 0, WHO_WAKES = 1, WHOSE_TIME_IS_UP = 2, WHO_COMES_BACK = 3, WHO_TAKES_GIL = 4 };

// The thread that was taken, where it stood, and the first threads that could have been.
typedef struct {
  int64_t kind, taken, site, count, possible[MAX_ALTERNATIVES];
  // With `follows_turns`: as `sched_python_threads_in_line` was then.
  int64_t python_threads;
} choice;

typedef struct {
  // Threads that were let go, or never got a place. Each is a loss of control.
  int64_t losses;
  // Times that a preempted thread, or the end of the trial, stopped waiting for something outside.
  int64_t outside_cut_short;
  // Whether real time had a say in any choice.
  int64_t used_real_time;
  // Of all choices. Only the first MAX_CHOICES are listed.
  int64_t digest, choice_count, acquisition_count;
  // The signals that found several waiters.
  int64_t wake_choices;
  // The waits of Python threads that time or the outside could end, and how many of `turns` have been used.
  int64_t open_ended_waits, turns_taken;
  choice choices[MAX_CHOICES];
  acquisition acquisitions[MAX_ACQUISITIONS];
} trial_record;

// What a timed wait is for: a sleep has nothing else to wait for, and a yield is a sleep in a busy loop.
// A loop that COUNTS_UP will probably end by itself. A thread that IDLES is in no call.
enum { SLEEPS = 1, YIELDS = 2, COUNTS_UP = 4, IDLES = 8 };
// The timeouts of started threads that a rest waits for.
enum { NO_TIMERS = 0, ONLY_SLEEPS = 1, ALL_TIMERS = 2 };

// Once in a process, before the first trial.
EXPORT void sched_install(void);

// A trial. The thread that begins it is its director, which may set up before the program and tear down after it.
EXPORT void sched_begin(const trial_settings* settings);
EXPORT void sched_begin_set_up(void);
EXPORT void sched_end_set_up(int64_t tears_down);
EXPORT void sched_begin_teardown(void);
EXPORT trial_record* sched_trial_record(void);

// Threads, by their slots. Those of the program have their numbers as slots.
EXPORT int64_t sched_adopt(void);
EXPORT void sched_cancel(int64_t slot);
EXPORT void sched_enter(int64_t slot);
EXPORT void sched_leave(void);
EXPORT void sched_leave_at_exit(void);
EXPORT int64_t sched_current(void);
EXPORT int64_t sched_thread_count(void);
EXPORT thread_record* sched_record(int64_t slot);
EXPORT int64_t sched_is_blocked(int64_t slot);
// One bit for the number of each that could be given the turn. Those from LAST_THREAD_BIT on share that bit.
enum { LAST_THREAD_BIT = 62 };
EXPORT int64_t sched_python_threads_in_line(void);

// Points.
EXPORT void sched_begin_step(int64_t step);
EXPORT void sched_point(site_id site);
EXPORT void sched_end_step(void);
// The lock is so many int64_t, zero at first.
enum { LOCK_WORDS = 8 };
EXPORT void sched_lock(void* lock, site_id site);
EXPORT void sched_unlock(void* lock, site_id site);

// Waits. A negative timeout or holder is none. Returns 0 if the time ran out.
EXPORT int64_t sched_wait_while(volatile int* word, int64_t value, site_id site, int64_t timeout_ns, int64_t holder,
                                int64_t flags);
// After changing a word in a thread that does not have the turn, so that its waiters go on at once.
EXPORT void sched_notice(void);
// Goes to the back of the line.
EXPORT void sched_give_way(void);
// Returns once no other thread can run, and those timers have expired.
EXPORT void sched_rest(int64_t timers);
// Around a call that blocks on the outside. The others run meanwhile, and the second returns in the thread's turn.
EXPORT void sched_begin_outside(void);
EXPORT void sched_end_outside(void);
// Meanwhile the calling thread's hooked waits are real ones, and it keeps its turn.
EXPORT void sched_mute(int64_t is_muted);

// The clock, in nanoseconds since the trial began. Reading it moves it on a little, and peeking does not.
EXPORT int64_t sched_read_clock(void);
EXPORT int64_t sched_peek_clock(void);
EXPORT void sched_skip_time(int64_t duration_ns);
// The deadline of a started thread's timed wait, or -1. `sched_expire` ends that wait at once.
EXPORT int64_t sched_deadline(int64_t slot);
EXPORT void sched_expire(int64_t slot);

// Hooks. Where the system has none, `sched_has_hooks` returns 0, `sched_attach` refuses, and the others do nothing.
EXPORT int64_t sched_has_hooks(void);
// Whether the hooks are for a processor that may show one thread another's writes out of order.
EXPORT int64_t sched_orders_memory_weakly(void);
// Whether they run under an emulator, whose own memory then counts as this process's.
EXPORT int64_t sched_is_emulated(void);
EXPORT int64_t sched_attach(const char* path);
// These two give a library a module number from its build id, which is FIRST_BUILD_ID_MODULE or more.
// The first takes one that is loaded already, and returns -1 if it is not. After the second, what controlled code
// loads is controlled, with all that it needs, unless its file name begins with one of the words of `left_alone`.
enum { FIRST_BUILD_ID_MODULE = 256 };
EXPORT int64_t sched_attach_loaded(const char* path);
EXPORT void sched_follow_loads(const char* left_alone);
// The controlled libraries, by index.
EXPORT int64_t sched_module_count(void);
EXPORT int64_t sched_module_number(int64_t index);
EXPORT const char* sched_module_path(int64_t index);
EXPORT void sched_add_module_data(uintptr_t begin, uintptr_t end);
EXPORT void sched_bypass_hooks(int64_t bypasses);
// Takes over the blocking calls of every library that has been loaded since the last time.
EXPORT void sched_hook_waits(void);
EXPORT void sched_hold_threads(int64_t group);
EXPORT void sched_release_threads(int64_t adopts);
EXPORT void sched_start_held_threads(int64_t group);
EXPORT int64_t sched_plant_marks(void);
// The next fork returns in one child after another, where the system allows: see linux/rewind/rewind.h. When one has
// ended, the negative of one of these is written to the pipe. The second has that child's wait status added.
// `to_close` is a descriptor that neither the children nor their keeper get.
enum { NEXT_HAS_STARTED = 1, KEEPER_ENDS = 2 };
EXPORT void sched_keep_next_fork(int64_t report_pipe, int64_t to_close);
EXPORT void stacks_install(void);
EXPORT void stacks_prepare_thread(void);

// The audit, which only a system with hooks has: see linux/audit/audit.h.
enum { MAX_ACCESSES = 4096, MAX_LOCKS = 4 };

typedef struct {
  int64_t address, mode, is_global;
} held_lock;

// One instruction's reads, or its writes, in one step.
typedef struct {
  // For an access inside a call out of the controlled modules, `site` is where that call returns,
  // and `call` is the call instruction, or 0 if that could not be told.
  site_id site, call;
  int64_t is_in_call, is_read, is_atomic, count;
  // The rest tells of the first access that was as weakly locked as any.
  int64_t memory, address, thread, time_ns;
  // The points that its thread had passed in the step, and a number for the critical section, or 0.
  int64_t points, section;
  // The last access was the `last_passes`-th since point number `last_points`.
  int64_t last_points, last_passes;
  held_lock locks[MAX_LOCKS];
  site_id stack[MAX_FRAMES];
} access_record;

EXPORT extern access_record audit_accesses[MAX_ACCESSES];
EXPORT extern int64_t audit_access_count;
EXPORT extern int64_t audit_overflowed;
EXPORT int64_t audit_take_over_heap(void);
EXPORT void audit_slow_clock(void);
EXPORT void audit_watch_input(uintptr_t address, int64_t size);
EXPORT void audit_watch_main_heap(uintptr_t begin);
EXPORT void audit_watch_reads(uintptr_t address);
EXPORT void audit_begin_step(int64_t with_gil, int64_t with_sessions, int64_t shards);
EXPORT void audit_end_step(void);
#endif
