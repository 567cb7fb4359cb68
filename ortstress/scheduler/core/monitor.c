// One thread that watches the running actor, so that nothing unmodelled can hang a trial.
#include "core.h"

#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// How often it looks. A spin lock whose holder is parked costs about two looks.
enum { LOOK_US = 1000 };
// An actor that has slept this long, and was seen asleep this often, waits for something unmodelled.
// Both are needed, since the monitor itself may have been kept from its core.
enum { ASLEEP_NS = 25 * MILLISECOND, ASLEEP_LOOKS = 8 };
// So does one that was seen asleep this often in all. It polls, as a free-threaded Python does to stop the world.
enum { POLLING_LOOKS = 200 };
// With no trial for this many looks it goes to sleep. Trials in a batch then need not wake it.
enum { LOOKS_BEFORE_RESTING = 20 };
enum { STACK_BYTES = 256 << 10 };

// Guarded by `baton_lock`.
static bool is_started, is_resting;
static int64_t spin_limit, watched_trial;

static sem_t has_work;
// As the process began: a controlled trial pins its own threads to one core.
static cpu_set_t first_cores;
static int first_policy;

// What the running actor was doing when it last showed progress.
static struct {
  actor* actor;
  int64_t progress, cpu_ns, awake_ns, looks_asleep, looks_asleep_in_all;
} last;

static bool is_asleep(actor* a) {
  char text[128] = "";
  snprintf(text, sizeof text, "/proc/self/task/%ld/stat", a->record.tid);
  int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;  // without /proc, a lapse is safer than a hang
  ssize_t size = read(file, text, sizeof text - 1);
  close(file);
  text[size > 0 ? size : 0] = 0;
  char* name_end = strrchr(text, ')');
  return name_end && name_end[2] == 'S';
}

static void watch(actor* a) {
  if (a != last.actor || a->progress != last.progress) {
    last.actor = a;
    last.progress = a->progress;
    last.cpu_ns = now(a->cpu_clock);
    last.awake_ns = now(CLOCK_MONOTONIC);
    last.looks_asleep = last.looks_asleep_in_all = 0;
    return;
  }
  if (!first_in_line() && !awaits_time_or_notice()) return;  // it keeps nobody waiting
  if (is_asleep(a)) {
    last.looks_asleep++;
    last.looks_asleep_in_all++;
  } else {
    last.awake_ns = now(CLOCK_MONOTONIC);
    last.looks_asleep = 0;
    syscall(SYS_tgkill, getpid(), a->record.tid, SAMPLE_SIGNAL);  // it may be spinning: see spins.c
  }
  bool sleeps = last.looks_asleep > ASLEEP_LOOKS && now(CLOCK_MONOTONIC) - last.awake_ns > ASLEEP_NS;
  if (sleeps || last.looks_asleep_in_all > POLLING_LOOKS || now(a->cpu_clock) - last.cpu_ns > spin_limit) {
    a->state = ADRIFT;
    running = last.actor = NULL;
    count_lapse();
  }
}

static void* keep_watch(void* unused) {
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);  // an audit may have protected a word that an actor waits on
  sigdelset(&all, SIGTRAP);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  pthread_setname_np(pthread_self(), "ortstress-watch");
  sched_setaffinity(0, sizeof first_cores, &first_cores);
  sched_setscheduler(0, first_policy, &(struct sched_param){0});
  for (int idle_looks = 0;;) {
    usleep(LOOK_US);
    pthread_mutex_lock(&baton_lock);
    bool is_in_trial = watched_trial == current_trial;
    idle_looks = is_in_trial ? 0 : idle_looks + 1;
    if (is_in_trial && running) watch(running);
    // A free thread may have done what a parked one waits for.
    if (is_in_trial) pass_baton();
    bool rests = is_resting = idle_looks > LOOKS_BEFORE_RESTING;
    pthread_mutex_unlock(&baton_lock);
    while (rests && sem_wait(&has_work)) continue;
  }
  return unused;
}

void wake_monitor(int64_t spin_limit_ns) {
  pthread_mutex_lock(&baton_lock);
  spin_limit = spin_limit_ns;
  watched_trial = current_trial;
  last.actor = NULL;
  if (!is_started) {
    pthread_t id;
    pthread_attr_t attributes;
    sem_init(&has_work, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    is_started = !pthread_create(&id, &attributes, keep_watch, NULL);
  } else if (is_resting) {
    is_resting = false;
    sem_post(&has_work);
  }
  pthread_mutex_unlock(&baton_lock);
}

static void forget_monitor(void) { is_started = is_resting = false; }

void install_monitor(void) {
  sched_getaffinity(0, sizeof first_cores, &first_cores);
  first_policy = sched_getscheduler(0);
  pthread_atfork(NULL, NULL, forget_monitor);
}
