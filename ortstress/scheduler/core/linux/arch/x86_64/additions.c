// Carries out an atomic addition in a thread's place: `lock xadd`, or `lock add` or `lock sub` of a small constant.
#include "../arch.h"

enum { LOCK_PREFIX = 0xF0, WIDE = 8, HIGH_REGISTER = 4, ADD = 0, SUBTRACT = 5 };
enum { CARRY = 1, PARITY = 4, HALF_CARRY = 0x10, ZERO = 0x40, SIGN = 0x80, OVERFLOW = 0x800 };
// In the order in which instructions number them.
static const int registers[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

typedef struct {
  // 0 for any other instruction.
  int size;
  bool subtracts;
  // The register that is added, and gets the old value. Without one, the constant is.
  int exchanged;
  int8_t constant;
  const uint8_t* end;
} addition;

static const uint8_t* after_operand(const uint8_t* modrm) {
  int mode = *modrm >> 6, base = *modrm & 7;
  bool has_index = base == 4, is_absolute = mode == 0 && (has_index ? modrm[1] & 7 : base) == 5;
  return modrm + 1 + has_index + (mode == 1 ? 1 : mode == 2 || is_absolute ? 4 : 0);
}

static addition decode(const ucontext_t* context) {
  const uint8_t* code = (uint8_t*)program_counter(context);
  if (*code++ != LOCK_PREFIX) return (addition){0};
  int prefix = (*code & 0xF0) == 0x40 ? *code++ : 0, size = prefix & WIDE ? 8 : 4;
  if (code[0] == 0x0F && code[1] == 0xC1) {
    int exchanged = registers[(code[2] >> 3 & 7) + (prefix & HIGH_REGISTER ? 8 : 0)];
    return (addition){size, false, exchanged, 0, after_operand(code + 2)};
  }
  int operation = code[1] >> 3 & 7;
  if (code[0] != 0x83 || (operation != ADD && operation != SUBTRACT)) return (addition){0};
  const uint8_t* constant = after_operand(code + 1);
  return (addition){size, operation == SUBTRACT, -1, (int8_t)*constant, constant + 1};
}

int addition_size(const ucontext_t* context) { return decode(context).size; }

uint64_t carry_out_addition(ucontext_t* context, uint64_t old) {
  addition it = decode(context);
  greg_t* state = context->uc_mcontext.gregs;
  uint64_t sign = 1ULL << (8 * it.size - 1), all = sign | (sign - 1);
  uint64_t operand = (it.exchanged < 0 ? it.constant : state[it.exchanged]) & all;
  uint64_t result = (it.subtracts ? old - operand : old + operand) & all;
  bool carries = it.subtracts ? operand > old : result < old;
  bool overflows = (it.subtracts ? old ^ operand : ~(old ^ operand)) & (old ^ result) & sign;
  state[REG_EFL] &= ~(CARRY | PARITY | HALF_CARRY | ZERO | SIGN | OVERFLOW);
  state[REG_EFL] |= carries * CARRY | !__builtin_parity(result & 0xFF) * PARITY | !result * ZERO;
  state[REG_EFL] |= ((old ^ operand ^ result) & HALF_CARRY) | (result & sign ? SIGN : 0) | overflows * OVERFLOW;
  if (it.exchanged >= 0) state[it.exchanged] = old;
  set_program_counter(context, (uintptr_t)it.end);
  return result;
}
