// Breakpoints, and single steps by the processor's trap flag.
#include "../../linux.h"

enum { TRAP_FLAG = 0x100 };

// Whether this thread's trap flag was set here, and not by the code itself.
// It stays set: code that saves its flags and restores them later brings the trap flag back.
static THREAD_LOCAL bool expects_step;

void write_code(uintptr_t address, code_unit unit) { *(volatile code_unit*)address = unit; }

trap_kind take_trap(const siginfo_t* info, ucontext_t* context) {
  if (info->si_code == TRAP_TRACE) return expects_step ? AFTER_STEP : OTHER_TRAP;
  return info->si_code == SI_KERNEL ? AT_BREAKPOINT : OTHER_TRAP;
}

uintptr_t address_of_breakpoint(const ucontext_t* context) { return program_counter(context) - sizeof(code_unit); }

bool begin_single_step(ucontext_t* context) {
  context->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
  return expects_step = true;
}

void end_single_steps(ucontext_t* context) { context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG; }
bool is_in_single_step(const ucontext_t* context) { return context->uc_mcontext.gregs[REG_EFL] & TRAP_FLAG; }

// The flag outlives a fault.
bool interrupt_single_step(ucontext_t* context) { return false; }
