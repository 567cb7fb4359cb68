// The constants of arch.h for 64-bit Arm.
typedef uint32_t code_unit;
static const code_unit BREAKPOINT = 0xD4200000;  // brk #0
// Some kernels give a process only 39 bits of addresses.
enum { REGISTER_COUNT = 64, LEAST_HEAP_BITS = 34, ORDERS_MEMORY_WEAKLY = 1, DECODES_OPERANDS = 0 };
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, ADDRESS_SLOT = R_AARCH64_GLOB_DAT, DATA_POINTER = R_AARCH64_ABS64 };
