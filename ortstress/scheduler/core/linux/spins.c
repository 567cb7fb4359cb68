// Finds threads that wait by spinning, which calls nothing and so passes no point.
//
// The monitor signals a thread that has gone a while without a point. If it looks like spinning, it is
// single-stepped for a short way: a probe. Meeting a pause instruction proves a spin, and so does
// coming back to the same instruction with the same registers. Either way the thread gives way.
// Searching the binary would not do, since most bytes that look like a pause lie inside other instructions.
//
// Where threads are adopted, a pause that was met gets a lasting breakpoint, a mark. From then on a
// thread gives way at its first pause, so how long it would have spun no longer matters.
#include "audit/audit.h"

#include <string.h>
#include <sys/mman.h>

// Longer than any loop that only waits.
enum { PROBE_STEPS = 160 };
// Between two samples a spin changes a counter and a scratch register or two. Real work changes more.
enum { MOST_CHANGED_REGISTERS = 3 };
enum { MAX_MARKS = 256, GENERAL_REGISTERS = 16, CARRY_FLAG = 1 };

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
  greg_t registers[REG_RIP + 1];
  struct _libc_xmmreg vectors[16];
} probe;

// The length of a pause, or of Intel's tpause, or 0 for another instruction.
static int pause_length(const uint8_t* code) {
  if (code[0] == 0xF3 && code[1] == 0x90) return 2;
  if (code[0] != 0x66) return 0;
  int prefix = (code[1] & 0xF0) == 0x40;
  code += prefix;
  return code[1] == 0x0F && code[2] == 0xAE && code[3] >> 3 == 0x1E ? 4 + prefix : 0;
}

static bool is_beside_pause(const uint8_t* code) {
  return pause_length(code) || pause_length(code - 2) == 2 || pause_length(code - 4) == 4;
}

static void mark(uintptr_t address, int length) {
  if (!adopts_threads || learnt->count == MAX_MARKS) return;
  learnt->marks[learnt->count].site = site_of(address);
  learnt->marks[learnt->count].length = length;
  learnt->count++;
  *(volatile uint8_t*)address = INT3;
}

// Returns how many marks there are.
EXPORT int64_t sched_plant_marks(void) {
  for (int i = 0; i < learnt->count; i++) {
    volatile uint8_t* at = (uint8_t*)address_of(learnt->marks[i].site);
    if (at && *at != INT3) *at = INT3;
  }
  return learnt->count;
}

// If the thread has hit a mark, it skips the pause and gives way.
bool pass_mark(greg_t* registers) {
  site_id site = site_of(registers[REG_RIP] - 1);
  for (int i = 0; i < learnt->count; i++) {
    if (learnt->marks[i].site != site) continue;
    registers[REG_RIP] += learnt->marks[i].length - 1;
    if (learnt->marks[i].length > 2) registers[REG_EFL] &= ~CARRY_FLAG;  // tpause's "woke in time"
    probe.steps_left = 0;
    if (me()) yield_in_spin(my_thread, true);
    return true;
  }
  return false;
}

static int changed_registers(ucontext_t* context) {
  int changed = 0;
  for (int i = 0; i < GENERAL_REGISTERS; i++) changed += context->uc_mcontext.gregs[i] != probe.registers[i];
  for (int i = 0; i < 16; i++) changed += !!memcmp(&context->uc_mcontext.fpregs->_xmm[i], &probe.vectors[i], 16);
  return changed;
}

static void on_sample(int number, siginfo_t* info, void* given) {
  ucontext_t* context = given;
  greg_t* registers = context->uc_mcontext.gregs;
  sched_thread* self = me();
  if (!self || probe.steps_left || registers[REG_EFL] & TRAP_FLAG || !site_of(registers[REG_RIP])) return;
  if (probe.progress != self->progress) probe.samples = probe.next_probe = 0;
  probe.progress = self->progress;
  bool is_suspect =
      is_beside_pause((uint8_t*)registers[REG_RIP]) || changed_registers(context) <= MOST_CHANGED_REGISTERS;
  memcpy(probe.registers, registers, sizeof probe.registers);
  memcpy(probe.vectors, context->uc_mcontext.fpregs->_xmm, sizeof probe.vectors);
  if (++probe.samples < probe.next_probe || !is_suspect) return;
  probe.next_probe = 2 * probe.samples;
  probe.steps_left = PROBE_STEPS;
  step_next(context, true);
}

// After each single step. Returns whether the probe goes on.
bool continue_probe(sched_thread* self, ucontext_t* context) {
  uintptr_t at = context->uc_mcontext.gregs[REG_RIP];
  if (!probe.steps_left) return false;
  probe.steps_left = site_of(at) ? probe.steps_left - 1 : 0;
  if (!probe.steps_left) return false;
  int length = pause_length((uint8_t*)at);
  if (!length && (at != (uintptr_t)probe.registers[REG_RIP] || changed_registers(context))) return true;
  probe.steps_left = 0;
  if (length) mark(at, length);
  yield_in_spin(self, true);
  return false;
}

void install_spin_probe(void) {
  learnt = mmap(NULL, sizeof *learnt, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  take_signal(SAMPLE_SIGNAL, on_sample, SA_RESTART);
}
