// The audit of a program's own memory: it steps through the program's code, and logs what each instruction touches.
//
// Protecting pages, as the audit of a session does, would miss what threads share on a stack, and would fail the
// program's system calls. Calls out of the program run at full speed, with a breakpoint where they return.
#include "program.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define START_SIGNAL (SIGRTMIN + 6)
// A longer stretch is a loop over data, and is taken up again at the thread's next point.
enum { MOST_STEPS_TO_A_POINT = 20000, MOST_STEPS_OF_A_THREAD = 200000, MOST_STEPS = 500000 };
// A thread is followed from one point this often, and not again once the way from there was too long.
enum { MOST_RESUMPTIONS = 16, RESUMPTION_COUNTS = 65521 };
// Enough to get from the start of a thread, through the C++ runtime, into the program.
enum { STEPS_TO_THE_PROGRAM = 200 };
enum { MOST_INFERRED_LOCKS = 8, MOST_COPIED_WORDS = 8, LONGEST_INSTRUCTION = 15 };

typedef struct {
  bool is_stepping;
  int steps, steps_in_all, foreign_steps;
  uint8_t* resumptions;
  uintptr_t previous, last_return, returns_to;
  // The access of the instruction that is being stepped over, and the word as it was before.
  program_event* access;
  uint64_t before;
  bool is_exchange;
  // Locks that were compiled inline, as Rust's are.
  int lock_count;
  int64_t locks[MOST_INFERRED_LOCKS];
} listing;

static listing listings[MAX_THREADS];
static uint8_t resumptions[RESUMPTION_COUNTS];
static bool is_listing;
static int64_t all_steps;

static uint64_t word_at(uintptr_t address) { return *(volatile uint64_t*)(address & -8); }
static uint8_t byte_of(uint64_t value, uintptr_t address) { return value >> address % 8 * 8; }

// An exchange that turns a zero into something else takes a lock, and a write that puts the zero back releases it.
static void infer_lock(listing* own, int64_t address, uint64_t after) {
  if (own->is_exchange && !byte_of(own->before, address) && byte_of(after, address)) {
    own->access->detail |= TAKES_LOCK;
    if (own->lock_count < MOST_INFERRED_LOCKS) own->locks[own->lock_count++] = address;
  }
  for (int i = 0; i < own->lock_count && !byte_of(after, address); i++)
    if (own->locks[i] == address) own->locks[i--] = own->locks[--own->lock_count];
}

static void finish_step(listing* own) {
  if (!own->access) return;
  uint64_t after = word_at(own->access->value);
  if (after != own->before) {
    own->access->detail |= WRITES;
    infer_lock(own, own->access->value, after);
  }
  own->access = NULL;
}

static int locking_of(sched_thread* self) {
  return self->record.held_count || listings[self->slot].lock_count ? LOCKED : 0;
}

static void log_instruction(sched_thread* self, listing* own, ucontext_t* context) {
  memory_operand operand = next_memory_operand(context);
  if (operand.address < page_size) return;
  int flags = (operand.is_store ? WRITES : 0) | (operand.is_atomic ? ATOMIC : 0) | locking_of(self);
  own->access = log_event(MEMORY_ACCESSED, site_of(program_counter(context)), operand.address, flags);
  own->before = word_at(operand.address);
  own->is_exchange = operand.is_exchange;
}

// Compilers turn copies into these calls. They are laid to the instruction that jumped there.
static void log_copy(sched_thread* self, listing* own, ucontext_t* context) {
  uintptr_t at = program_counter(context), size = argument_at_entry(context, 2);
  bool copies = at == (uintptr_t)memcpy || at == (uintptr_t)memmove;
  if (!copies && at != (uintptr_t)memset) return;
  site_id site = site_of(own->previous);
  for (uintptr_t offset = 0; offset < size && offset < 8 * MOST_COPIED_WORDS; offset += 8) {
    // Only the first of these counts as a pass of the instruction.
    int flags = locking_of(self);
    log_event(MEMORY_ACCESSED, site, argument_at_entry(context, 0) + offset, flags | WRITES | (offset ? CONTINUES : 0));
    if (copies) log_event(MEMORY_ACCESSED, site, argument_at_entry(context, 1) + offset, flags | CONTINUES);
  }
}

static void leave_program(sched_thread* self, listing* own, ucontext_t* context) {
  own->is_stepping = false;
  if (!own->previous || is_return(own->previous)) return;
  log_copy(self, own, context);
  // The first call through a lazily bound import has more on its stack.
  uintptr_t on_stack = return_address_at_entry(context);
  own->returns_to = is_in_program(site_of(on_stack)) ? on_stack : own->last_return;
  set_breakpoints(self, 0);
}

uintptr_t listing_breakpoint(sched_thread* self) { return is_listing ? listings[self->slot].returns_to : 0; }

bool continue_listing(sched_thread* self, ucontext_t* context) {
  listing* own = &listings[self->slot];
  uintptr_t at = program_counter(context);
  if (!is_listing || (!own->is_stepping && at != own->returns_to)) return false;
  finish_step(own);
  self->progress++;
  if (!is_in_program(site_of(at))) {
    if (own->foreign_steps-- > 0) return true;
    leave_program(self, own, context);
    return false;
  }
  if (own->returns_to) {
    own->returns_to = 0;
    lift_breakpoints(self);
    set_breakpoints(self, at);
  }
  uintptr_t on_stack = return_address_at_entry(context);
  if (on_stack != at && on_stack - own->previous <= LONGEST_INSTRUCTION) own->last_return = on_stack;
  own->previous = at;
  own->foreign_steps = 0;
  own->is_stepping = ++own->steps <= MOST_STEPS_TO_A_POINT && ++own->steps_in_all <= MOST_STEPS_OF_A_THREAD && ++all_steps <= MOST_STEPS;
  if (!own->is_stepping && own->resumptions) *own->resumptions = MOST_RESUMPTIONS;
  exchange->result.progress++;
  exchange->result.unfollowed += !own->is_stepping;
  if (own->is_stepping) log_instruction(self, own, context);
  return own->is_stepping;
}

void resume_listing(sched_thread* self, uintptr_t address) {
  listing* own = &listings[self->slot];
  if (!is_listing || !self->is_calling || all_steps > MOST_STEPS || !is_in_program(site_of(address))) return;
  own->resumptions = &resumptions[(uint64_t)(site_of(address) + 1031 * self->slot) % RESUMPTION_COUNTS];
  bool is_followed = *own->resumptions < MOST_RESUMPTIONS && own->steps_in_all <= MOST_STEPS_OF_A_THREAD;
  *own->resumptions += is_followed;
  own->steps = 0;
  own->returns_to = is_followed ? address : 0;
  lift_breakpoints(self);
  set_breakpoints(self, 0);
}

static void on_start_signal(int number, siginfo_t* info, void* context) {
  listing* own = &listings[my_thread->slot];
  own->is_stepping = true;
  own->foreign_steps = STEPS_TO_THE_PROGRAM;
  step_from(context);
}

void list_from_thread_start(void* function) {
  if (is_in_program(site_of((uintptr_t)function))) return resume_listing(my_thread, (uintptr_t)function);
  if (is_listing) syscall(SYS_tgkill, getpid(), own_thread_id(), START_SIGNAL);
}

void begin_listing(void) {
  is_listing = DECODES_OPERANDS;
  if (!is_listing) exchange->result.unfollowed = -1;
  take_signal(START_SIGNAL, on_start_signal, SA_RESTART);
}
