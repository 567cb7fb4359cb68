// Puts the program under a schedule, makes points of ORT's calls, and logs what a search needs to know.
//
// A thread's first step ends at its first Run, and each Run begins another.
#include "program.h"

#include <stdlib.h>
#include <unistd.h>

// A thread that never waits gives way after this much: 32 Runs, or as many other points as those weigh.
enum { SHARE = 4096, RUN_WEIGHT = 128 };
// A step's further points are not logged. Of those inside a Run, only the 1st, 4th, 16th and so on are.
enum { LOGGED_POINTS = 1000 };
// The frames that tell one caller of a function from another.
enum { TELLING_FRAMES = 6 };

bool has_trial_begun;
static bool holds_orts_threads;
static int programs_threads = 1;
static struct sigaction stack_writers[2];

// By slot.
static struct {
  bool is_orts, is_in_run;
  int64_t logged_points, points_in_run;
} notes[MAX_THREADS];
// The thread that has had the turn lately, and how much it has done with it.
static sched_thread* busiest;
static int64_t work_done;

int own_number(void) {
  sched_thread* self = me() ? my_thread : thread_with_id(own_thread_id());
  return self ? self->record.number : has_trial_begun ? -1 : 0;
}

program_event* log_event(int kind, site_id site, int64_t value, int64_t detail) {
  sched_thread* self = me();
  int64_t index = self ? __atomic_fetch_add(&exchange->result.event_count, 1, __ATOMIC_RELAXED) : MAX_EVENTS;
  if (index >= MAX_EVENTS) return NULL;
  int64_t time = kind == MEMORY_ACCESSED ? 0 : now(CLOCK_MONOTONIC);
  exchange->events[index] = (program_event){kind, self->record.number, self->step, site, value, detail, time};
  return &exchange->events[index];
}

void publish_record(void) {
  program_result* result = &exchange->result;
  result->losses = record.losses;
  result->outside_cut_short = record.outside_cut_short;
  result->digest = record.digest;
  result->used_real_time = record.used_real_time;
  result->wake_choices = record.wake_choices;
}

static bool is_anyone_held(void) {
  FOR_EACH_THREAD(thread) {
    if (thread->state == PARKED && thread->hold.state == HELD) return true;
  }
  return false;
}

static void on_choice(int kind, sched_thread* taken) {
  if (kind == WHOSE_TIME_IS_UP && is_anyone_held() && !notes[taken->slot].is_orts) {
    exchange->result.held_ns += taken->deadline > clock_ns ? taken->deadline - clock_ns : 0;
    exchange->result.held_timeouts += !(taken->waits.flags & SLEEPS);
  }
  forget_quiet();
  publish_record();
}

static void count_work(sched_thread* self, int weight) {
  if (busiest != self) work_done = 0;
  busiest = self;
  work_done += weight;
}

bool has_had_its_share(sched_thread* self) {
  if (busiest != self || work_done < SHARE) return false;
  work_done = 0;
  return true;
}

// The thread that calls this may be waiting for one that stands still, or for one whose socket is ready.
void end_holds(void) {
  pthread_mutex_lock(&turn_lock);
  FOR_EACH_THREAD(thread) {
    if (thread->state == PARKED) thread->hold.state = NOT_HELD;
    if (awaits_outside(thread) && thread->waits.is_ready(thread->waits.subject)) thread->is_back = true;
  }
  pthread_mutex_unlock(&turn_lock);
}

// Work takes time too, or a thread that sleeps while the others loop would never wake.
static void let_time_pass(int64_t duration_ns) {
  sched_skip_time(duration_ns);
  FOR_EACH_THREAD(thread) {
    if (awaits_time(thread) && thread->deadline <= clock_ns) sched_expire(thread->slot);
  }
}

static void share_the_turn(sched_thread* self) {
  if (mode != SCHEDULES_ALL || !has_had_its_share(self)) return;
  end_holds();
  let_time_pass(MILLISECOND);
  go_to_the_back(self);
}

static void on_point(sched_thread* self, site_id site, point_kind kind) {
  typeof(*notes)* own = &notes[self->slot];
  if (site >> MODULE_SHIFT == ORT_MODULE && own->is_in_run) {
    int64_t count = ++own->points_in_run;
    if (!(count & (count - 1)) && __builtin_ctzll(count) % 2 == 0) log_event(POINT_PASSED, site, 0, 0);
  }
  if (call_depth || !is_in_program(site)) return;
  if (own->logged_points++ < LOGGED_POINTS)
    log_event(POINT_PASSED, site, 0, (kind == ALLOCATES ? ALLOCATING : 0) | (self->record.held_count ? LOCKED : 0));
  exchange->result.progress += kind == ALLOCATES;
  count_work(self, 1);
  share_the_turn(self);
  if (programs_threads > 1) resume_listing(self, address_of(site));
}

static site_id call_site(int function, int phase) { return FIRST_CALL_SITE + CALL_PHASES * function + phase; }

static int64_t digest_of_stack(const caller* by) {
  uint64_t digest = 0;
  for (int i = 0; i < by->depth && i < TELLING_FRAMES; i++) digest = digest * 1031 + site_of(by->frames[i]);
  return digest & INT64_MAX;
}

void step_before_call(open_call* call) {
  int function = call->by.function;
  exchange->result.progress++;
  // A Run may wait for the pool.
  if (is_run(function) && holds_orts_threads && mode == SCHEDULES_ALL) begin_program_trial();
  if (is_run(function)) __atomic_add_fetch(&exchange->result.runs, 1, __ATOMIC_RELAXED);
  if (!me()) {
    exchange->result.unscheduled_calls += mode == SCHEDULES_ALL && has_trial_begun;
    return;
  }
  if (is_run(function)) {
    disarm_all(my_thread);
    my_thread->step++;
    notes[my_thread->slot].logged_points = notes[my_thread->slot].points_in_run = 0;
    point(STEP_ENTRY, CALLS);
  }
  log_event(CALL_BEGINS, call_site(function, BEFORE_CALL), digest_of_stack(&call->by), 0);
  point(call_site(function, BEFORE_CALL), CALLS);
}

void step_inside_call(open_call* call) {
  int function = call->by.function;
  if (!me()) return;
  for (int i = 0; i < call->handle_count; i++) {
    int use = call->is_release ? RELEASES : call->handles[i] == call->binding ? WRITES : 0;
    log_event(CALL_USES, 0, (int64_t)call->handles[i], use);
  }
  for (buffer* memory = call->buffers; memory < call->buffers + call->buffer_count; memory++)
    log_event(CALL_USES, 0, (int64_t)memory->begin, memory->is_output ? WRITES : 0);
  point(call_site(function, INSIDE_CALL), CALLS);
  notes[my_thread->slot].is_in_run = is_run(function);
}

void step_after_call(int function) {
  // A session may have loaded a provider, or custom operators.
  if (has_prefix(function, "CreateSession") || has_prefix(function, "Register")) attach_new_libraries();
  sched_thread* self = me();
  if (!self) return;
  notes[self->slot].is_in_run = false;
  log_event(CALL_ENDS, call_site(function, AFTER_CALL), 0, 0);
  count_work(self, is_run(function) ? RUN_WEIGHT : 1);
  if (is_run(function) && mode == SCHEDULES_ALL) {
    pthread_mutex_lock(&turn_lock);
    note_step();
    pthread_mutex_unlock(&turn_lock);
    let_time_pass(exchange->run_ns);
  }
  share_the_turn(self);
  point(call_site(function, AFTER_CALL), CALLS);
}

static void on_deadlock(void) {
  FOR_EACH_THREAD(thread) {
    if (thread->is_alive) return;
  }
  // The main thread left with pthread_exit, and only the monitor keeps the process alive.
  exchange->result.is_deadlocked = false;
  exit(EXIT_SUCCESS);
}

// The core's handler writes the stacks, and the program may have put its own in place of that.
static void before_deadlock(void) {
  sigaction(SIGUSR1, &stack_writers[0], NULL);
  sigaction(SIGUSR2, &stack_writers[1], NULL);
  publish_record();
  exchange->result.is_deadlocked = true;
}

static void begin_scheduling(void) {
  for (int i = 0; i < exchange->preemption_count; i++) exchange->preemptions[i].stack = exchange->stacks[i];
  has_trial_begun = true;
  sched_begin(&(trial_settings){.preemption_count = exchange->preemption_count,
                                .preemptions = exchange->preemptions,
                                .wake_count = exchange->wake_count,
                                .wakes = exchange->wakes,
                                .spin_limit_ns = exchange->spin_limit_ns,
                                .owns_process = mode == SCHEDULES_ALL,
                                .on_deadlock = on_deadlock,
                                .waits_outside = mode == SCHEDULES_ALL ? &exchange->result.waits_outside : NULL});
}

// Until now the process has had one thread, and ORT's have been held back. So this is where trials are forked.
void begin_program_trial(void) {
  if (has_trial_begun) return;
  if (mode == SCHEDULES_CALLS) return begin_scheduling();
  attach_new_libraries();
  if (exchange->serves_forks) serve_forks();
  stop_real_clock();
  sched_release_threads(true);
  sched_plant_marks();
  if (exchange->is_audit) begin_listing();
  begin_scheduling();
  sched_leave_at_exit();
  enter(reserve_thread(false), false);
  my_thread->is_calling = true;
  log_event(THREAD_RUNS, 0, my_thread->record.tid, 0);
  int first = thread_count;
  sched_start_held_threads(0);
  for (int slot = first; slot < thread_count; slot++) {
    notes[slot].is_orts = true;
    log_event(THREAD_STARTS, 0, slot, true);
  }
}

static void on_thread_held(void) { holds_orts_threads = true; }

static void before_thread_starts(bool is_from_ort) {
  if (mode != SCHEDULES_ALL) return;
  begin_program_trial();
  if (!me()) return;
  site_id frames[2];
  bool is_orts = is_from_ort || call_depth;
  programs_threads += !is_orts;
  // std::thread starts its thread inside the C++ runtime, so the hook's own caller would be no site.
  if (!is_orts && controlled_frames(frames, 1)) point(frames[0], CALLS);
  if (thread_count < MAX_THREADS) notes[thread_count].is_orts = is_orts;
  log_event(THREAD_STARTS, 0, thread_count, is_orts);
}

static void on_thread_start(sched_thread* self, void* function) {
  // The scheduler takes the spin of a thread that is in no call for an idle pool's.
  self->is_calling = !notes[self->slot].is_orts;
  if (!self->is_calling) return;
  log_event(THREAD_RUNS, 0, self->record.tid, 0);
  list_from_thread_start(function);
}

static void before_waiting(void) {
  if (holds_orts_threads) begin_program_trial();
}

void install_observer(void) {
  observer = (trial_observer){.point = on_point, .choice = on_choice};
  if (mode != SCHEDULES_ALL) return;
  observer.deadlock = before_deadlock;
  sigaction(SIGUSR1, NULL, &stack_writers[0]);
  sigaction(SIGUSR2, NULL, &stack_writers[1]);
  thread_observer = (struct thread_observer){on_thread_held, before_waiting, before_thread_starts, on_thread_start};
}
