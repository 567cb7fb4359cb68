// The registers of an interrupted thread.
#include "a64.h"

enum { GENERAL_REGISTERS = 32 };

uintptr_t program_counter(const ucontext_t* context) { return context->uc_mcontext.pc; }
void set_program_counter(ucontext_t* context, uintptr_t address) { context->uc_mcontext.pc = address; }
uintptr_t return_address_at_entry(const ucontext_t* context) { return context->uc_mcontext.regs[LINK_REGISTER]; }
void return_to_caller(ucontext_t* context) { set_program_counter(context, return_address_at_entry(context)); }

uint64_t read_register(const ucontext_t* context, int number) {
  return number == ZERO_REGISTER ? 0 : context->uc_mcontext.regs[number];
}

void write_register(ucontext_t* context, int number, uint64_t value) {
  if (number != ZERO_REGISTER) context->uc_mcontext.regs[number] = value;
}

uintptr_t without_signature(uintptr_t pointer) {
  register uintptr_t link __asm__("x30") = pointer;
  __asm__("hint #7" : "+r"(link));  // xpaclri, which does nothing where pointers are not signed
  return link;
}

const void* find_record(const ucontext_t* context, uint32_t magic) {
  const struct _aarch64_ctx* head = (const void*)context->uc_mcontext.__reserved;
  while (head->magic && head->magic != magic) head = (const void*)((const char*)head + head->size);
  return head->magic ? head : NULL;
}

void read_registers(const ucontext_t* context, uint64_t values[REGISTER_COUNT]) {
  const struct fpsimd_context* vectors = find_record(context, FPSIMD_MAGIC);
  for (int i = 0; i < GENERAL_REGISTERS; i++) {
    __uint128_t vector = vectors ? vectors->vregs[i] : 0;
    values[i] = i == ZERO_REGISTER ? context->uc_mcontext.sp : context->uc_mcontext.regs[i];
    values[GENERAL_REGISTERS + i] = (uint64_t)vector + (uint64_t)(vector >> 64) * 0x9E3779B97F4A7C15ULL;
  }
}
