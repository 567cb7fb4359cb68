// The memory that `ortstress exec` shares with the program under test. It outlives a crash.
//
// scheduler/exchange.py reads this file, so it keeps to the plain forms of api.h.
#include "../../api.h"

enum { MAX_PATH = 1024, MAX_NAME = 96, MAX_TEXT = 16384, MAX_PROGRAM_MODULES = 254, MAX_PROCESSES = 4096 };
enum { MAX_USERS = 16, MAX_PREEMPTIONS = 64, MAX_WAKES = 64, MAX_EVENTS = 400000, MARK_WORDS = 520 };

// ONLY_COUNTS schedules nothing: it finds out which process uses ORT.
enum { ONLY_COUNTS = 1, SCHEDULES_ALL = 2, SCHEDULES_CALLS = 3 };

// The points of ORT's function number N have the sites FIRST_CALL_SITE + CALL_PHASES * N + their phase.
enum { FIRST_CALL_SITE = 16, CALL_PHASES = 4, BEFORE_CALL = 0, INSIDE_CALL = 1, AFTER_CALL = 2 };

// What an event's `value` and `detail` hold depends on its kind:
//   THREAD_STARTS   the new thread's number, and whether it is ORT's
//   THREAD_RUNS     the kernel's id of a thread of the program
//   CALL_BEGINS     a digest of the caller's stack; `site` is the point before the call
//   CALL_USES       an object or a buffer that the call was given, and WRITES or RELEASES
//   POINT_PASSED    nothing, and ALLOCATING and LOCKED
//   MEMORY_ACCESSED its address, and any of the flags
enum { THREAD_STARTS = 1, CALL_BEGINS = 2, CALL_USES = 3, CALL_ENDS = 4, POINT_PASSED = 5, MEMORY_ACCESSED = 6 };
enum { THREAD_RUNS = 7 };
// An access that CONTINUES belongs to the same pass of its instruction as the one before.
enum { WRITES = 1, RELEASES = 2, ALLOCATING = 4, LOCKED = 8, ATOMIC = 16, TAKES_LOCK = 32, CONTINUES = 64 };

typedef struct {
  int64_t kind, thread, step, site, value, detail, time_ns;
} program_event;

// A process that has reached ORT.
typedef struct {
  // `nth` counts the earlier processes of this command that had the same executable.
  int64_t pid, nth, runs, run_ns, forked_calls;
  char executable[MAX_PATH], library[MAX_PATH], version[MAX_NAME];
  // The paths of all that it had loaded, one to a line.
  char loaded[MAX_TEXT];
} ort_user;

enum { RELEASED_IN_USE = 1, USED_AFTER_RELEASE = 2, SHARED_BINDING = 3, SHARED_BUFFER = 4 };
enum { INPUT_CHANGED = 5, EXIT_IN_RUN = 6 };

// One side of a misuse. `stack` has a line for each frame, as in stacks.c.
typedef struct {
  int64_t thread;
  char call[MAX_NAME], stack[MAX_TEXT];
} misuse_side;

typedef struct {
  // Of the process that is scheduled, once it has reached ORT.
  int64_t pid;
  int64_t process_count, user_count, event_count, progress, waits_outside, runs;
  int64_t losses, outside_cut_short, digest, used_real_time, wake_choices, unscheduled_calls;
  // The time that passed while a preempted thread stood still, and the waits that ran out meanwhile.
  int64_t held_ns, held_timeouts;
  int64_t is_deadlocked;
  // In an audit: the stretches of the program's code whose ends were not followed, or -1 if none can be.
  int64_t unfollowed;
  // RELEASED_IN_USE or the like, or 0.
  int64_t misuse;
  // Why the program cannot be scheduled as was asked.
  char problem[MAX_PATH];
} program_result;

typedef struct {
  // What ortstress asks for. The process to schedule is the `nth` with this executable.
  int64_t mode, nth, serves_forks, is_audit, spin_limit_ns, run_ns;
  char executable[MAX_PATH], library[MAX_PATH];
  int64_t preemption_count, wake_count, wakes[MAX_WAKES];
  preemption preemptions[MAX_PREEMPTIONS];
  site_id stacks[MAX_PREEMPTIONS][MAX_FRAMES];
  // The spins that have been found, which are kept from trial to trial.
  int64_t marks[MARK_WORDS];
  // By module number, less one.
  int64_t module_count;
  char modules[MAX_PROGRAM_MODULES][MAX_PATH];
  // This is cleared before each trial, and says how much of the rest is valid.
  program_result result;
  // The call that completed the misuse comes first.
  misuse_side sides[2];
  int64_t processes[MAX_PROCESSES];
  ort_user users[MAX_USERS];
  program_event events[MAX_EVENTS];
} program_exchange;
