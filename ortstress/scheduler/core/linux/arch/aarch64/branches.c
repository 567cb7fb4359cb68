// Carries out the instructions that depend on where they lie, and so cannot run as a copy.
#include "a64.h"

int distance_width(code_unit code) { return is_bit_branch(code) ? 14 : 19; }

uintptr_t branch_target(uintptr_t address, code_unit code) {
  int64_t distance = is_direct_branch(code) ? signed_field(code, 0, 26) : signed_field(code, 5, distance_width(code));
  return address + distance * INSTRUCTION;
}

bool is_relative(code_unit code) {
  return is_direct_branch(code) || is_conditional_branch(code) || register_branch_of(code) != NO_REGISTER_BRANCH ||
         is_address_form(code) || is_literal_load(code);
}

// Conditions come in pairs, the odd one being the opposite. The last pair always holds.
static bool holds(int condition, uint32_t flags) {
  bool negative = field(flags, 31, 1), zero = field(flags, 30, 1);
  bool carry = field(flags, 29, 1), overflow = field(flags, 28, 1), is_at_least = negative == overflow;
  const bool even[] = {zero, carry, negative, overflow, carry && !zero, is_at_least, is_at_least && !zero};
  return condition >= 14 || even[condition / 2] != condition % 2;
}

static bool is_taken(const ucontext_t* context, code_unit code) {
  if (is_flag_branch(code)) return holds(field(code, 0, 4), context->uc_mcontext.pstate);
  uint64_t value = read_register(context, field(code, 0, 5));
  bool is_wide = field(code, 31, 1), wants_set = field(code, 24, 1);
  uint64_t tested = is_bit_branch(code) ? 1ULL << (32 * is_wide + field(code, 19, 5)) : is_wide ? ~0ULL : UINT32_MAX;
  return !!(value & tested) == wants_set;
}

static uintptr_t target_in_register(const ucontext_t* context, code_unit code) {
  bool is_signed = field(code, 11, 1);
  int number = is_signed && register_branch_of(code) == RETURNS ? LINK_REGISTER : field(code, 5, 5);
  return is_signed ? without_signature(read_register(context, number)) : read_register(context, number);
}

static uintptr_t formed_address(uintptr_t address, code_unit code) {
  enum { ADRP_UNIT = 4096 };  // whatever the size of a page
  int64_t distance = signed_field(code, 5, 19) * 4 + field(code, 29, 2);
  return field(code, 31, 1) ? (address & -(uintptr_t)ADRP_UNIT) + distance * ADRP_UNIT : address + distance;
}

bool emulate(ucontext_t* context) {
  uintptr_t at = program_counter(context), next = at + INSTRUCTION;
  code_unit code = code_at(at);
  if (is_direct_branch(code) || is_conditional_branch(code)) {
    if (is_direct_branch(code) || is_taken(context, code)) next = branch_target(at, code);
  } else if (register_branch_of(code) != NO_REGISTER_BRANCH) {
    next = target_in_register(context, code);
  } else if (is_address_form(code)) {
    write_register(context, field(code, 0, 5), formed_address(at, code));
  } else {
    return false;
  }
  if (is_direct_call(code) || register_branch_of(code) == CALLS_REGISTER)
    write_register(context, LINK_REGISTER, at + INSTRUCTION);
  set_program_counter(context, next);
  return true;
}
