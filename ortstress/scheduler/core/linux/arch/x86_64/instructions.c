// Recognises the few instructions that the core cares about.
#include "../arch.h"

enum { RET = 0xC3, LOCK_PREFIX = 0xF0, REP_PREFIX = 0xF3 };
enum { CARRY_FLAG = 1, WRITE_FAULT = 2 };

bool is_return(uintptr_t address) {
  const uint8_t* code = (uint8_t*)address;
  return code[0] == RET || (code[0] == REP_PREFIX && code[1] == RET);
}

// The two forms of call whose target can be checked.
uintptr_t call_before(uintptr_t returns_to, bool (*is_code)(uintptr_t)) {
  const uint8_t* end = (uint8_t*)returns_to;
  if (end[-5] == 0xE8 && is_code(returns_to + *(int32_t*)(end - 4))) return returns_to - 5;
  return end[-6] == 0xFF && end[-5] == 0x15 ? returns_to - 6 : 0;
}

// A pause, or Intel's tpause.
int pause_length(uintptr_t address) {
  const uint8_t* code = (uint8_t*)address;
  if (code[0] == 0xF3 && code[1] == 0x90) return 2;
  if (code[0] != 0x66) return 0;
  int prefix = (code[1] & 0xF0) == 0x40;
  code += prefix;
  return code[1] == 0x0F && code[2] == 0xAE && code[3] >> 3 == 0x1E ? 4 + prefix : 0;
}

bool is_beside_pause(uintptr_t address) {
  return pause_length(address) || pause_length(address - 2) == 2 || pause_length(address - 4) == 4;
}

void skip_pause(ucontext_t* context, uintptr_t address, int length) {
  set_program_counter(context, address + length);
  if (length > 2) context->uc_mcontext.gregs[REG_EFL] &= ~CARRY_FLAG;  // tpause's "woke in time"
}

bool is_write_fault(const ucontext_t* context) { return context->uc_mcontext.gregs[REG_ERR] & WRITE_FAULT; }

static const uint8_t* after_prefixes(const uint8_t* code) {
  while (*code == 0x66 || *code == 0x67 || *code == LOCK_PREFIX || *code == 0xF2 || (*code & 0xF0) == 0x40) code++;
  return code;
}

static bool is_atomic(const uint8_t* code) {
  const uint8_t* opcode = after_prefixes(code);
  for (; code < opcode; code++)
    if (*code == LOCK_PREFIX) return true;
  return *opcode == 0x86 || *opcode == 0x87;  // xchg
}

// xchg, cmpxchg and bts.
static bool is_exchange(const uint8_t* code) {
  const uint8_t* opcode = after_prefixes(code);
  if (opcode[0] != 0x0F) return opcode[0] == 0x86 || opcode[0] == 0x87;
  return opcode[1] == 0xB0 || opcode[1] == 0xB1 || opcode[1] == 0xAB || opcode[1] == 0xBA;
}

// lock xadd.
static bool is_fetch_and_add(const uint8_t* code) {
  code += 1 + ((code[1] & 0xF0) == 0x40);
  return code[0] == 0x0F && code[1] == 0xC1;
}

// Where a `rep movs` or `rep stos` ends, or 0 for another instruction.
static uintptr_t end_of_string_instruction(const uint8_t* code) {
  if (*code != REP_PREFIX) return 0;
  const uint8_t* opcode = after_prefixes(code + 1);
  return *opcode >= 0xA4 && *opcode <= 0xAF ? (uintptr_t)opcode + 1 : 0;
}

memory_access decode_access(ucontext_t* context) {
  const uint8_t* code = (uint8_t*)program_counter(context);
  return (memory_access){.at = (uintptr_t)code,
                         .is_atomic = is_atomic(code),
                         .is_exchange = is_exchange(code),
                         .is_addition = is_atomic(code) && is_fetch_and_add(code),
                         .ends_at = end_of_string_instruction(code)};
}
