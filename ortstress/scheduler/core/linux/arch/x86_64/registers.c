// The registers of an interrupted thread.
#include "../arch.h"

#include <string.h>

enum { GENERAL_REGISTERS = 16 };

uintptr_t program_counter(const ucontext_t* context) { return context->uc_mcontext.gregs[REG_RIP]; }
void set_program_counter(ucontext_t* context, uintptr_t address) { context->uc_mcontext.gregs[REG_RIP] = address; }

uintptr_t return_address_at_entry(const ucontext_t* context) {
  return *(uintptr_t*)context->uc_mcontext.gregs[REG_RSP];
}

void return_to_caller(ucontext_t* context) {
  set_program_counter(context, return_address_at_entry(context));
  context->uc_mcontext.gregs[REG_RSP] += sizeof(greg_t);
}

void read_registers(const ucontext_t* context, uint64_t values[REGISTER_COUNT]) {
  for (int i = 0; i < GENERAL_REGISTERS; i++) {
    uint64_t halves[2];
    memcpy(halves, &context->uc_mcontext.fpregs->_xmm[i], sizeof halves);
    values[i] = context->uc_mcontext.gregs[i];
    values[GENERAL_REGISTERS + i] = halves[0] + halves[1] * 0x9E3779B97F4A7C15ULL;
  }
}
