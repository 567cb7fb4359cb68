// Takes an actor from a point to an exact instruction: a breakpoint for the distance, then the
// CPU's trap flag for single steps. Calls out of the controlled modules run at full speed, both to
// save time and because libc may block signals, which would make a trap fatal.
#include "core.h"

#include <errno.h>
#include <signal.h>
#include <ucontext.h>

enum { INT3 = 0xCC, RET = 0xC3, REP = 0xF3, TRAP_FLAG = 0x100 };

static volatile uint8_t* breakpoint;
static uint8_t displaced;
static actor* walker;
static const uint8_t* previous;

static void lift_breakpoint(void) {
  volatile uint8_t* at = __atomic_exchange_n(&breakpoint, NULL, __ATOMIC_SEQ_CST);
  if (at) *at = displaced;
}

static void set_breakpoint(uintptr_t address) {
  lift_breakpoint();
  volatile uint8_t* at = (uint8_t*)address;
  if (!site_of(address) || *at == INT3) return;
  displaced = *at, walker = me, breakpoint = at;
  *at = INT3;
}

void start_walk(preemption* due, int64_t from) {
  me->walking = due;
  set_breakpoint(address_of(due->address ? due->address : from));
}

void stop_walk(void) {
  me->walking = NULL;
  if (walker == me) lift_breakpoint();
}

static void on_trap(int number, siginfo_t* info, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  registers[REG_EFL] &= ~TRAP_FLAG;
  if (info->si_code != TRAP_TRACE) {
    volatile uint8_t* at = (uint8_t*)registers[REG_RIP] - 1;
    if (info->si_code != SI_KERNEL || !site_of((uintptr_t)at)) {  // not ours
      signal(SIGTRAP, SIG_DFL);
      raise(SIGTRAP);
      return;
    }
    // A pool thread may get here first. The walker then stops at its next point instead.
    if (at == breakpoint) lift_breakpoint();
    registers[REG_RIP]--;
  }
  preemption* due = me && walker == me ? me->walking : NULL;
  if (!due) return;
  int64_t site = site_of(registers[REG_RIP]);
  if (!site) {
    int returned = previous[0] == RET || (previous[0] == REP && previous[1] == RET);
    if (!returned) set_breakpoint(*(uintptr_t*)registers[REG_RSP]);
    return;
  }
  previous = (uint8_t*)registers[REG_RIP];
  me->ticks++;
  if (due->walk && due->walked < MAX_WALK) due->walk[due->walked] = site;
  if (due->walked++ < due->instructions) {
    registers[REG_EFL] |= TRAP_FLAG;
    return;
  }
  int saved_errno = errno;
  me->walking = NULL;
  preempt(due, site);
  errno = saved_errno;
}

void install_trap_handler(void) {
  struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigaction(SIGTRAP, &action, NULL);
}
