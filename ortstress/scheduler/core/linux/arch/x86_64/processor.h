// The constants of arch.h for x86-64.
typedef uint8_t code_unit;
static const code_unit BREAKPOINT = 0xCC;  // int3
enum { REGISTER_COUNT = 32, LEAST_HEAP_BITS = 38, ORDERS_MEMORY_WEAKLY = 0, DECODES_OPERANDS = 1 };
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, DATA_POINTER = R_X86_64_64 };
