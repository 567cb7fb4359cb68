// Finds threads that wait by spinning, which calls nothing and so passes no point.
//
// The monitor signals a thread that has gone a while without a point. If it looks like spinning, it is
// single-stepped for a short way: a probe. Meeting a pause instruction proves a spin, and so does
// coming back to the same instruction with the same registers. Either way the thread gives way.
// Intel's tpause counts as a pause, but has not been tried on a processor that has it.
// Searching the binary would not do, since most bytes that look like a pause lie inside other instructions.
//
// Where threads are adopted, a pause that was met gets a lasting breakpoint, a mark. From then on a
// thread gives way at its first pause, so how long it would have spun no longer matters.
#include "audit/audit.h"

#include <errno.h>
#include <sys/mman.h>

// Longer than any loop that only waits.
enum { PROBE_STEPS = 160 };
// Between two samples a spin changes a counter and a scratch register or two. Real work changes more.
enum { MOST_CHANGED_REGISTERS = 3 };
enum { MAX_MARKS = 256 };

// Shared with every process that is forked from this one, so that what a trial learns outlives it.
// Entries are only appended, by the running thread.
static struct {
  volatile int count;
  struct {
    site_id site;
    int length;
  } marks[MAX_MARKS];
}* learnt;

static THREAD_LOCAL struct {
  int steps_left;
  // A probe that finds work makes the next ones rarer, until the thread passes a point.
  int64_t progress, samples, next_probe;
  // At the last sample.
  uintptr_t at;
  uint64_t registers[REGISTER_COUNT];
} probe;

static void mark(uintptr_t address, int length) {
  if (!adopts_threads || learnt->count == MAX_MARKS) return;
  learnt->marks[learnt->count].site = site_of(address);
  learnt->marks[learnt->count].length = length;
  learnt->count++;
  write_code(address, BREAKPOINT);
}

// Returns how many marks there are.
EXPORT int64_t sched_plant_marks(void) {
  for (int i = 0; i < learnt->count; i++) {
    uintptr_t at = address_of(learnt->marks[i].site);
    if (at && *(volatile code_unit*)at != BREAKPOINT) write_code(at, BREAKPOINT);
  }
  return learnt->count;
}

// If the thread has hit a mark, it skips the pause and gives way.
bool pass_mark(ucontext_t* context) {
  uintptr_t at = address_of_breakpoint(context);
  site_id site = site_of(at);
  for (int i = 0; i < learnt->count; i++) {
    if (learnt->marks[i].site != site) continue;
    skip_pause(context, at, learnt->marks[i].length);
    probe.steps_left = 0;
    if (me()) yield_in_spin(my_thread, true);
    return true;
  }
  return false;
}

static int changed_registers(ucontext_t* context) {
  int changed = 0;
  uint64_t registers[REGISTER_COUNT];
  read_registers(context, registers);
  for (int i = 0; i < REGISTER_COUNT; i++) changed += registers[i] != probe.registers[i];
  return changed;
}

static void on_sample(int number, siginfo_t* info, void* given) {
  ucontext_t* context = given;
  uintptr_t at = program_counter(context);
  sched_thread* self = me();
  if (!self || probe.steps_left || is_in_single_step(context) || !site_of(at)) return;
  if (probe.progress != self->progress) probe.samples = probe.next_probe = 0;
  probe.progress = self->progress;
  bool is_suspect = is_beside_pause(at) || changed_registers(context) <= MOST_CHANGED_REGISTERS;
  probe.at = at;
  read_registers(context, probe.registers);
  if (++probe.samples < probe.next_probe || !is_suspect) return;
  probe.next_probe = 2 * probe.samples;
  probe.steps_left = PROBE_STEPS;
  int saved_errno = errno;
  step_from(context);
  errno = saved_errno;
}

// After each single step. Returns whether the probe goes on.
bool continue_probe(sched_thread* self, ucontext_t* context) {
  uintptr_t at = program_counter(context);
  if (!probe.steps_left) return false;
  probe.steps_left = site_of(at) ? probe.steps_left - 1 : 0;
  if (!probe.steps_left) return false;
  int length = pause_length(at);
  if (!length && (at != probe.at || changed_registers(context))) return true;
  probe.steps_left = 0;
  if (length) mark(at, length);
  yield_in_spin(self, true);
  return false;
}

void share_marks(void* memory, size_t size) {
  if (size < sizeof *learnt) return;
  munmap(learnt, sizeof *learnt);
  learnt = memory;
}

void install_spin_probe(void) {
  learnt = mmap(NULL, sizeof *learnt, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  take_signal(SAMPLE_SIGNAL, on_sample, SA_RESTART);
}
