// One thread that watches the running one, so that no undeclared wait can hang a trial. It also looks at stalls.
#include "core.h"

#include <unistd.h>

// How often it looks. A spin lock whose holder is parked costs about two looks.
enum { LOOK_US = 1000 };
// A thread that has slept this long, and was seen asleep this often, waits for something undeclared.
// Both are needed, since the monitor itself may have been kept from its core.
enum { ASLEEP_NS = 25 * MILLISECOND, ASLEEP_LOOKS = 8 };
// So does one that was seen asleep this often in all. It polls, as a free-threaded Python does to stop the world.
enum { POLLING_LOOKS = 200 };
// Loading may compute for long without a point.
enum { SPIN_LIMITS_IN_SET_UP = 40 };
// With no trial for this many looks it goes to sleep. Trials in a batch then need not wake it.
enum { LOOKS_BEFORE_RESTING = 20 };
// It runs the host's code in a deadlock.
enum { STACK_BYTES = 1 << 20 };

// Guarded by `turn_lock`.
static bool is_started, is_resting;
static int64_t watched_trial;
static volatile int wake_ups;

// What the running thread was doing when it last showed progress.
static struct {
  sched_thread* thread;
  int64_t progress, cpu_ns, process_cpu_ns, awake_ns, looks_asleep, looks_asleep_in_all;
} last;

static bool keeps_anyone_waiting(void) {
  FOR_EACH_THREAD(thread) {
    if (thread->state != PARKED) continue;
    if (can_go(thread) || awaits_time(thread) || awaits_outside(thread)) return true;
    if (thread->waits.condition || thread->hold.state == HELD) return true;
  }
  return false;
}

static void begin_watching(sched_thread* thread) {
  last.thread = thread;
  last.progress = thread->progress;
  last.cpu_ns = cpu_time_of(thread);
  last.process_cpu_ns = settings.owns_process ? now(CLOCK_PROCESS_CPUTIME_ID) : 0;
  last.awake_ns = now(CLOCK_MONOTONIC);
  last.looks_asleep = last.looks_asleep_in_all = 0;
}

// It may be waiting for a library's own threads, or for one that has the GIL, and those may be short of a core.
static bool is_being_served(int64_t limit) {
  if (!settings.owns_process || now(CLOCK_PROCESS_CPUTIME_ID) - last.process_cpu_ns > limit) return false;
  return is_anyone_arriving() || look_outside() & THREADS_AWAKE;
}

static void watch(sched_thread* thread) {
  if (thread != last.thread || thread->progress != last.progress) return begin_watching(thread);
  if (!keeps_anyone_waiting()) return;
  int64_t limit = settings.spin_limit_ns * (phase == SETTING_UP && settings.owns_process ? SPIN_LIMITS_IN_SET_UP : 1);
  bool sleeps = is_asleep(thread);
  if (sleeps && !is_being_served(limit)) {
    last.looks_asleep++;
    last.looks_asleep_in_all++;
  } else {
    last.awake_ns = now(CLOCK_MONOTONIC);
    last.looks_asleep = 0;
  }
  if (!sleeps) sample(thread);
  bool slept_long = last.looks_asleep > ASLEEP_LOOKS && now(CLOCK_MONOTONIC) - last.awake_ns > ASLEEP_NS;
  if (slept_long || last.looks_asleep_in_all > POLLING_LOOKS || cpu_time_of(thread) - last.cpu_ns > limit) {
    thread->state = UNCONTROLLED;
    running = last.thread = NULL;
    record.losses++;
  }
}

static void* keep_watch(void* unused) {
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);  // an audit may have protected a word that a thread waits on
  sigdelset(&all, SIGTRAP);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  prepare_monitor_thread();
  for (int idle_looks = 0; phase != DEADLOCKED;) {
    usleep(LOOK_US);
    pthread_mutex_lock(&turn_lock);
    bool is_in_trial = watched_trial == current_trial;
    idle_looks = is_in_trial ? 0 : idle_looks + 1;
    if (is_in_trial && running) watch(running);
    // A free thread, or the outside, may have done what a parked one waits for.
    if (is_in_trial) pass_turn();
    bool rests = is_resting = idle_looks > LOOKS_BEFORE_RESTING;
    int seen = wake_ups;
    pthread_mutex_unlock(&turn_lock);
    while (rests && wake_ups == seen) sleep_while(&wake_ups, seen);
  }
  sigemptyset(&all);
  sigaddset(&all, SIGUSR1);
  pthread_sigmask(SIG_UNBLOCK, &all, NULL);
  report_deadlock();
  return unused;
}

void wake_monitor(void) {
  pthread_mutex_lock(&turn_lock);
  watched_trial = current_trial;
  last.thread = NULL;
  if (!is_started) {
    pthread_t id;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    is_started = !pthread_create(&id, &attributes, keep_watch, NULL);
  } else if (is_resting) {
    is_resting = false;
    wake_ups++;
    wake_sleepers(&wake_ups);
  }
  pthread_mutex_unlock(&turn_lock);
}

static void forget_monitor(void) { is_started = is_resting = false; }

void install_monitor(void) { pthread_atfork(NULL, NULL, forget_monitor); }
