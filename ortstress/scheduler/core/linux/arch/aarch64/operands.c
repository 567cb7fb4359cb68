// Operands are not decoded on Arm. DECODES_OPERANDS says so, and `ortstress exec` then has a gap in place of its audit.
#include "../arch.h"

memory_operand next_memory_operand(const ucontext_t* context) { return (memory_operand){0}; }
uintptr_t argument_at_entry(const ucontext_t* context, int place) { return context->uc_mcontext.regs[place]; }
