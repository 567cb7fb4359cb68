// The trial's one clock, and its timers. It moves only when it is read or a timer expires, so a schedule repeats.
#include "core.h"

// A reading takes a tick. After so many with no wait between, each takes longer, so that a loop on the clock ends.
enum { TICK_NS = 1000, READINGS_AT_ONE_TICK = 1000 };
// After so many timeouts while a call waits and none returns, each timed wait lasts 2% longer than the last.
// That reaches any other deadline, and after days on this clock the threads are taken to poll for ever.
enum { TIMEOUTS_BEFORE_STRETCHING = 1000, TIMEOUTS_FOR_EVER = 2100, STRETCH_DIVISOR = 50 };
// So many rounds of a loop that counts up weigh as much as one timeout.
enum { COUNTED_ROUNDS = 50 };

volatile int64_t clock_ns;
int64_t stalled_ns;
// When the present stall was last looked at, or 0.
static int64_t last_look_ns;
// Since a step last began or ended.
static int64_t fruitless_timeouts, counted_rounds, stretched_ns;

int64_t now(clockid_t clock) {
  struct timespec time = {0, 0};
  clock_gettime(clock, &time);
  return time.tv_sec * (int64_t)SECOND + time.tv_nsec;
}

void note_work(void) { last_look_ns = 0; }

void note_step(void) {
  fruitless_timeouts = counted_rounds = stretched_ns = 0;
  if (settings.waits_outside) *settings.waits_outside = 0;
}

void reset_clock(void) {
  clock_ns = stalled_ns = 0;
  note_work();
  note_step();
}

void count_stalled_time(void) {
  int64_t time = now(CLOCK_MONOTONIC);
  if (last_look_ns) stalled_ns += time - last_look_ns;
  last_look_ns = time;
}

void start_timer(sched_thread* self) {
  int64_t duration = self->waits.timeout_ns;
  self->deadline = clock_ns + (duration > stretched_ns ? duration : stretched_ns);
  self->began_stalled_ns = stalled_ns;
}

bool is_really_due(sched_thread* thread) {
  return thread->deadline <= clock_ns || stalled_ns - thread->began_stalled_ns >= thread->waits.timeout_ns;
}

bool is_polling_for_ever(void) { return fruitless_timeouts > TIMEOUTS_FOR_EVER; }

static bool repeats_itself(sched_thread* thread) {
  return thread->waits.timeout_ns && thread->waits.place && thread->waits.place == thread->last_timeout_place;
}

bool is_at_work(sched_thread* thread) {
  return thread->is_calling || thread->was_started_by_call || (thread->was_woken && !repeats_itself(thread));
}

// Whether what this thread waits for may only be late: another holds it, or sleeps in the middle of its work.
static bool is_kept_waiting(sched_thread* thread) {
  sched_thread* blocker = blocker_of(thread);
  if (blocker && blocker != thread && blocker->is_alive) return true;
  FOR_EACH_THREAD(other) {
    bool sleeps = awaits_time(other) && (other->waits.flags & (SLEEPS | YIELDS)) == SLEEPS;
    if (other != thread && sleeps && is_at_work(other) && (other->is_calling || !repeats_itself(other))) return true;
  }
  return false;
}

static void count_expiry(sched_thread* thread, expiry how) {
  thread_record* own = &thread->record;
  if (thread->waits.flags & YIELDS) return;
  if (thread->waits.flags & SLEEPS) {
    own->held_sleeps += how == IN_A_HOLD;
    own->real_sleeps += how == IN_REAL_TIME;
    return;
  }
  own->timeouts++;
  own->early_timeouts += how != NOTHING_ELSE_TO_DO || is_kept_waiting(thread);
}

static void count_fruitless(sched_thread* thread) {
  if (thread->waits.flags & COUNTS_UP && ++counted_rounds % COUNTED_ROUNDS) return;
  if (++fruitless_timeouts <= TIMEOUTS_BEFORE_STRETCHING) return;
  stretched_ns = stretched_ns ? stretched_ns + stretched_ns / STRETCH_DIVISOR : MILLISECOND;
}

void expire(sched_thread* thread, expiry how) {
  record_choice(WHOSE_TIME_IS_UP, thread, awaits_time);
  record.used_real_time |= how == IN_REAL_TIME;
  count_expiry(thread, how);
  if (how == NOTHING_ELSE_TO_DO) count_fruitless(thread);
  if (repeats_itself(thread)) thread->was_woken = false;
  thread->last_timeout_place = thread->waits.place;
  thread->timed_out = true;
  if (thread->deadline > clock_ns) clock_ns = thread->deadline;
}

EXPORT void sched_skip_time(int64_t duration_ns) { __atomic_add_fetch(&clock_ns, duration_ns, __ATOMIC_RELAXED); }
EXPORT int64_t sched_peek_clock(void) { return clock_ns; }

EXPORT int64_t sched_read_clock(void) {
  sched_thread* self = waiter();
  int64_t extra = self ? ++self->clock_readings - READINGS_AT_ONE_TICK : 0;
  return __atomic_add_fetch(&clock_ns, TICK_NS * (extra > 0 ? extra : 1), __ATOMIC_RELAXED);
}

EXPORT int64_t sched_deadline(int64_t slot) { return awaits_time(&threads[slot]) ? threads[slot].deadline : -1; }

EXPORT void sched_expire(int64_t slot) {
  pthread_mutex_lock(&turn_lock);
  if (awaits_time(&threads[slot])) expire(&threads[slot], NOTHING_ELSE_TO_DO);
  pthread_mutex_unlock(&turn_lock);
}
