// Recognises calls, returns, pauses and loads.
#include "a64.h"

bool is_return(uintptr_t address) { return register_branch_of(code_at(address)) == RETURNS; }

uintptr_t call_before(uintptr_t returns_to, bool (*is_code)(uintptr_t)) {
  code_unit code = code_at(returns_to - INSTRUCTION);
  return is_direct_call(code) || register_branch_of(code) == CALLS_REGISTER ? returns_to - INSTRUCTION : 0;
}

// An isb may be skipped too, since the return from a signal handler does all that it does.
int pause_length(uintptr_t address) {
  const code_unit code = code_at(address), yield = 0xD503203F, wfe = 0xD503205F, isb = 0xD5033FDF;
  return code == yield || code == wfe || code == isb ? INSTRUCTION : 0;
}

bool is_beside_pause(uintptr_t address) { return pause_length(address) || pause_length(address - INSTRUCTION); }
void skip_pause(ucontext_t* context, uintptr_t address, int length) { set_program_counter(context, address + length); }

static bool only_loads(code_unit code) {
  if ((code & 0x9E000000) == 0x84000000) return field(code, 29, 3) != 7;  // of scalable vectors
  if ((code & 0x0A000000) != 0x08000000 || is_single_atomic(code)) return false;
  if (is_literal_load(code)) return true;
  // In these two groups, a load that extends the sign lacks the usual bit.
  bool is_of_one_integer = (code & 0x3C000000) == 0x38000000 || (code & 0x3F200C00) == 0x19000000;
  return is_of_one_integer ? field(code, 22, 2) : field(code, 22, 1);
}

// The kernel's word is not enough: it calls an atomic update of an unreadable page a read, and an emulator has none.
bool is_write_fault(const ucontext_t* context) {
  enum { WRITE_NOT_READ = 1 << 6 };
  const struct esr_context* syndrome = find_record(context, ESR_MAGIC);
  uintptr_t at = program_counter(context);
  return (syndrome && syndrome->esr & WRITE_NOT_READ) || !only_loads(code_at(at)) || sequence_length(at);
}
