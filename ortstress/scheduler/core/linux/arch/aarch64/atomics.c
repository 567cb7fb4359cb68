// Atomic updates come in three forms: one instruction, an exclusive load with its store, and a call of
// a helper of the compiler's that picks one of those. Each counts as one access, and as one step.
#include "a64.h"

enum { LONGEST_HELPER = 20 };

static bool is_compare_and_swap(code_unit code) {
  return (code & 0x3FA07C00) == 0x08A07C00 || (code & 0xBFA07C00) == 0x08207C00;
}

// ldadd, swp and their kin. Their group also has ldapr, which only loads.
enum { NO_OPERATION = -1, ADDS = 0, SETS_BITS = 3, SWAPS = 8 };
static int operation_of(code_unit code) {
  return (code & 0x3F200C00) == 0x38200000 && field(code, 12, 4) <= SWAPS ? (int)field(code, 12, 4) : NO_OPERATION;
}

bool is_single_atomic(code_unit code) { return is_compare_and_swap(code) || operation_of(code) != NO_OPERATION; }

// stlr and stlur.
static bool is_releasing_store(code_unit code) {
  return (code & 0x3FE00000) == 0x08800000 || (code & 0x3FE00C00) == 0x19000000;
}

int sequence_length(uintptr_t address) {
  if (!is_exclusive_load(code_at(address))) return 0;
  for (int i = 1; i < LONGEST_SEQUENCE; i++) {
    code_unit code = code_at(address + i * INSTRUCTION);
    if (is_exclusive_store(code)) return i + 1;
    if (is_exclusive_load(code) || (is_relative(code) && !is_conditional_branch(code))) break;
  }
  return 0;
}

// cmp and ccmp, which change only the flags.
static bool is_comparison(code_unit code) {
  bool subtracts = (code & 0x7F000000) == 0x6B000000 || (code & 0x7F800000) == 0x71000000;
  return (subtracts && field(code, 0, 5) == ZERO_REGISTER) || (code & 0x7FE00410) == 0x7A400000;
}

// A weak compare-and-swap has no loop, and may be run again since it has only loaded and compared.
static bool has_only_compared(uintptr_t load, uintptr_t store) {
  if (field(code_at(load), 0, 5) == field(code_at(load), 5, 5)) return false;
  for (uintptr_t at = load + INSTRUCTION; at < store; at += INSTRUCTION)
    if (!is_comparison(code_at(at)) && !is_conditional_branch(code_at(at))) return false;
  return true;
}

void restart_sequence(ucontext_t* context) {
  uintptr_t store = program_counter(context), after = store + INSTRUCTION;
  if (!is_exclusive_store(code_at(store))) return;
  for (int length = 2; length <= LONGEST_SEQUENCE; length++) {
    uintptr_t load = after - length * INSTRUCTION;
    if (sequence_length(load) != length) continue;
    bool loops = is_zero_branch(code_at(after)) && branch_target(after, code_at(after)) == load;
    if (loops) write_register(context, field(code_at(store), 16, 5), 1);  // as a failed store would
    if (loops || has_only_compared(load, store)) set_program_counter(context, load);
    return;
  }
}

// A helper has no name in a stripped library. It begins by testing a byte that says which form the processor has.
code_unit outlined_atomic(uintptr_t call) {
  enum { BTI_C = 0xD503245F };
  if (!is_direct_call(code_at(call))) return 0;
  uintptr_t helper = branch_target(call, code_at(call));
  if (!site_of(helper) || !site_of(helper + LONGEST_HELPER * INSTRUCTION)) return 0;
  const code_unit* code = (code_unit*)helper + (code_at(helper) == BTI_C);
  bool loads_flag = (code[0] & 0x9F00001F) == 0x90000010 && (code[1] & 0xFFC003FF) == 0x39400210;  // into w16
  if (!loads_flag || !is_zero_branch(code[2])) return 0;
  for (int i = 3; i < LONGEST_HELPER; i++)
    if (is_single_atomic(code[i])) return code[i];
  return 0;
}

static memory_access single_access(uintptr_t at, code_unit code) {
  int operation = operation_of(code);
  return (memory_access){.at = at,
                         .is_atomic = is_single_atomic(code) || is_releasing_store(code) || is_exclusive_store(code),
                         .is_exchange = is_compare_and_swap(code) || operation == SWAPS || operation == SETS_BITS,
                         .is_addition = operation == ADDS};
}

static memory_access sequence_access(uintptr_t at, int length) {
  bool adds = false;
  for (int i = 1; i < length; i++) {
    code_unit code = code_at(at + i * INSTRUCTION);
    bool is_arithmetic = (code & 0x1F000000) == 0x0B000000 || (code & 0x1F800000) == 0x11000000;
    adds |= is_arithmetic && !is_comparison(code);
  }
  return (memory_access){.at = at, .is_atomic = true, .is_exchange = !adds, .is_addition = adds};
}

memory_access decode_access(ucontext_t* context) {
  restart_sequence(context);
  uintptr_t at = program_counter(context), call = read_register(context, LINK_REGISTER) - INSTRUCTION;
  int length = sequence_length(at);
  // A helper serves all its callers, so the access is laid to the call.
  code_unit outlined = (length || is_single_atomic(code_at(at))) && site_of(call) ? outlined_atomic(call) : 0;
  if (outlined && at - branch_target(call, code_at(call)) < LONGEST_HELPER * INSTRUCTION)
    return single_access(call, outlined);
  return length ? sequence_access(at, length) : single_access(at, code_at(at));
}
