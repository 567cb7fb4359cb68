// Takes a thread from a point to an exact instruction: a breakpoint for the distance, then
// single steps. Calls out of the controlled modules run at full speed, both to
// save time and because libc may block signals, which would make a trap fatal.
#include "audit/audit.h"

#include <errno.h>
#include <sched.h>

// One for each armed preemption, one for a return from foreign code, and one for the audit.
enum { MAX_BREAKPOINTS = MAX_ARMED + 2 };
// A power of two, and far more than a trial sets.
enum { REMEMBERED = 1 << 14 };

// Guards the variables from here to the next blank line. Only one thread has breakpoints, but a free
// thread may run into one at any time. A spin lock, since a signal handler takes it.
static volatile char is_changing;
static sched_thread* volatile owner;
static int breakpoint_count;
static struct {
  uintptr_t at;
  code_unit displaced;
} breakpoints[MAX_BREAKPOINTS];
// Where breakpoints have been. A thread may hit one and reach its handler only after it is gone.
static uintptr_t remembered[REMEMBERED];

// The instruction last stepped, and where a call that left the controlled modules will return.
static THREAD_LOCAL uintptr_t previous, return_address;

static void lock_breakpoints(void) {
  while (__atomic_test_and_set(&is_changing, __ATOMIC_ACQUIRE)) sched_yield();
}

static void unlock_breakpoints(void) { __atomic_clear(&is_changing, __ATOMIC_RELEASE); }

static uintptr_t* memory_of(uintptr_t address) { return &remembered[(address ^ address >> 14) % REMEMBERED]; }

static void lift_all(void) {
  while (breakpoint_count) {
    breakpoint_count--;
    write_code(breakpoints[breakpoint_count].at, breakpoints[breakpoint_count].displaced);
  }
  owner = NULL;
}

static void set(uintptr_t address, uintptr_t except) {
  volatile code_unit* at = (code_unit*)address;
  if (address == except || !site_of(address) || *at == BREAKPOINT) return;
  breakpoints[breakpoint_count].at = address;
  breakpoints[breakpoint_count++].displaced = *at;
  *memory_of(address) = address;
  write_code(address, BREAKPOINT);
}

void lift_breakpoints(sched_thread* self) {
  if (owner != self) return;
  lock_breakpoints();
  if (owner == self) lift_all();
  unlock_breakpoints();
}

// Without an address, a preemption counts its instructions from its point.
static site_id target_of(preemption* p) { return p->address ? p->address : p->site; }
static bool has_arrived(preemption* p) { return p->arrivals >= (p->passes ? p->passes : 1); }

void set_breakpoints(sched_thread* self, uintptr_t except) {
  uintptr_t wanted_by_audit = is_watching ? watch_breakpoint(self) : listing_breakpoint(self);
  if (!self->armed_count && !wanted_by_audit) return;
  lock_breakpoints();
  lift_all();
  owner = self;
  for (int i = 0; i < self->armed_count; i++)
    set(has_arrived(self->armed[i]) ? return_address : address_of(target_of(self->armed[i])), except);
  set(wanted_by_audit, except);
  unlock_breakpoints();
}

void arm(sched_thread* self, preemption* due) {
  if (self->armed_count == MAX_ARMED) return;
  self->armed[self->armed_count++] = due;
  set_breakpoints(self, 0);
}

void disarm_all(sched_thread* self) {
  self->armed_count = 0;
  lift_breakpoints(self);
}

// Preempts once for all the armed preemptions that `is_due` picks. Returns false if the thread is free now.
static bool stop_for(sched_thread* self, site_id site, bool (*is_due)(preemption*)) {
  preemption* due[MAX_ARMED];
  int due_count = 0, kept = 0;
  for (int i = 0; i < self->armed_count; i++) {
    if (is_due(self->armed[i])) {
      due[due_count++] = self->armed[i];
    } else {
      self->armed[kept++] = self->armed[i];
    }
  }
  self->armed_count = kept;
  if (!due_count) return true;
  for (int i = 0; i < due_count; i++) note_stop(due[i], site);
  if (!give_way(self, due[0])) return false;
  for (int i = 0; i < due_count; i++) due[i]->resumed_ns = now(CLOCK_MONOTONIC);
  return true;
}

// Only a preemption that counts passes, and has yet to make them, waits beyond the next point.
static bool ends_at_a_point(preemption* p) { return !p->passes || has_arrived(p); }
static bool has_walked_far_enough(preemption* p) { return has_arrived(p) && p->walked > p->instructions; }

void end_walks_at(sched_thread* self, site_id site) { stop_for(self, site, ends_at_a_point); }

// The thread is about to execute an instruction. Returns whether it must trap again after it.
static bool arrive(sched_thread* self, ucontext_t* context) {
  uintptr_t at = program_counter(context);
  site_id site = site_of(at);
  bool is_walking = false, is_awaited_again = false;
  for (int i = 0; i < self->armed_count; i++) {
    preemption* p = self->armed[i];
    if (!has_arrived(p) && site == target_of(p)) p->arrivals++;
    if (!has_arrived(p) || !site) continue;
    if (p->walk && p->walked < MAX_WALK) p->walk[p->walked] = site;
    p->walked++;
    self->progress++;
  }
  if (!site) {
    return_address = !previous || is_return(previous) ? 0 : return_address_at_entry(context);
    previous = 0;
    set_breakpoints(self, 0);
    return false;
  }
  previous = at;
  return_address = 0;
  if (!stop_for(self, site, has_walked_far_enough)) return false;
  if (is_watching && at == watch_breakpoint(self)) watch_arrival(self);
  for (int i = 0; i < self->armed_count; i++) {
    is_walking |= has_arrived(self->armed[i]);
    is_awaited_again |= target_of(self->armed[i]) == site;
  }
  lift_breakpoints(self);
  set_breakpoints(self, at);
  return is_walking || is_awaited_again || (is_watching && at == watch_breakpoint(self));
}

// Steps back onto the displaced instruction. If a free thread got there first, the owner's breakpoints
// stay lifted until it next parks or arms one.
static bool undo_breakpoint(ucontext_t* context) {
  uintptr_t at = address_of_breakpoint(context);
  lock_breakpoints();
  bool is_ours = *memory_of(at) == at;
  for (int i = 0; i < breakpoint_count; i++) is_ours |= breakpoints[i].at == at;
  if (is_ours) lift_all();
  unlock_breakpoints();
  if (is_ours) set_program_counter(context, at);
  return is_ours;
}

// After a breakpoint or a single step. Returns whether another step must follow.
static bool look_at_stop(ucontext_t* context) {
  bool steps_on = false;
  if (is_auditing) finish_access(context);
  if (me()) steps_on = continue_probe(my_thread, context);
  if (me() && (my_thread->armed_count || is_watching)) steps_on |= arrive(my_thread, context);
  if (me()) steps_on |= continue_listing(my_thread, context);
  return steps_on;
}

void step_from(ucontext_t* context) {
  while (!begin_single_step(context) && look_at_stop(context)) continue;
}

static void on_trap(int number, siginfo_t* info, void* context) {
  int saved_errno = errno;
  trap_kind kind = take_trap(info, context);
  bool is_ours = kind == AFTER_STEP || (kind == AT_BREAKPOINT && (pass_mark(context) || undo_breakpoint(context)));
  if (!is_ours) {
    pass_signal_on(number, info, context);
    return;
  }
  end_single_steps(context);
  if (look_at_stop(context)) step_from(context);
  errno = saved_errno;
}

void install_trap_handler(void) { take_signal(SIGTRAP, on_trap, SA_RESTART); }
