// What the files of this folder share: the fields of Arm's instructions, and the kinds that matter here.
#include "../../linux.h"

enum { INSTRUCTION = sizeof(code_unit), LINK_REGISTER = 30, ZERO_REGISTER = 31 };

static inline code_unit code_at(uintptr_t address) { return *(volatile code_unit*)address; }
static inline uint32_t field(code_unit code, int lowest, int width) { return code >> lowest & ((1u << width) - 1); }

static inline int64_t signed_field(code_unit code, int lowest, int width) {
  return (int32_t)(code << (32 - lowest - width)) >> (32 - width);
}

static inline bool is_breakpoint(code_unit code) { return (code & 0xFFE0001F) == BREAKPOINT; }
static inline bool is_direct_branch(code_unit code) { return (code & 0x7C000000) == 0x14000000; }  // b, bl
static inline bool is_direct_call(code_unit code) { return (code & 0xFC000000) == 0x94000000; }    // bl
static inline bool is_flag_branch(code_unit code) { return (code & 0xFF000000) == 0x54000000; }    // b.cond
static inline bool is_zero_branch(code_unit code) { return (code & 0x7E000000) == 0x34000000; }    // cbz, cbnz
static inline bool is_bit_branch(code_unit code) { return (code & 0x7E000000) == 0x36000000; }     // tbz, tbnz
static inline bool is_address_form(code_unit code) { return (code & 0x1F000000) == 0x10000000; }   // adr, adrp
static inline bool is_literal_load(code_unit code) { return (code & 0x3B000000) == 0x18000000; }

static inline bool is_conditional_branch(code_unit code) {
  return is_flag_branch(code) || is_zero_branch(code) || is_bit_branch(code);
}

// br, blr and ret, with or without a signed pointer.
typedef enum { NO_REGISTER_BRANCH = -1, JUMPS, CALLS_REGISTER, RETURNS } register_branch;
static inline register_branch register_branch_of(code_unit code) {
  bool is_one = (code & 0xFE1F0000) == 0xD61F0000 && field(code, 21, 3) <= RETURNS;
  return is_one ? (register_branch)field(code, 21, 3) : NO_REGISTER_BRANCH;
}

// Of one register or of a pair.
static inline bool is_exclusive(code_unit code) {
  return (code & 0x3FA00000) == 0x08000000 || (code & 0xBFA00000) == 0x88200000;
}
static inline bool is_exclusive_load(code_unit code) { return is_exclusive(code) && field(code, 22, 1); }
static inline bool is_exclusive_store(code_unit code) { return is_exclusive(code) && !field(code, 22, 1); }

// registers.c
uint64_t read_register(const ucontext_t* context, int number);
void write_register(ucontext_t* context, int number, uint64_t value);
uintptr_t without_signature(uintptr_t pointer);
// One of the records that the kernel appends to the registers, or NULL.
const void* find_record(const ucontext_t* context, uint32_t magic);

// branches.c
// How many bits hold the distance of a conditional branch. They begin at bit 5.
int distance_width(code_unit code);
// For a direct or conditional branch.
uintptr_t branch_target(uintptr_t address, code_unit code);
bool is_relative(code_unit code);
// Carries out the next instruction on `context` if it is a branch or forms an address. Returns whether it was.
bool emulate(ucontext_t* context);

// atomics.c
enum { LONGEST_SEQUENCE = 12 };
// How many instructions lead from an exclusive load to its store, both included. 0 if no such sequence begins here.
int sequence_length(uintptr_t address);
// If the thread stands at an exclusive store, which a signal dooms, moves it back to the load.
void restart_sequence(ucontext_t* context);
// The single atomic instruction of the compiler's helper that is called here, or 0 if this is no such call.
code_unit outlined_atomic(uintptr_t call);
bool is_single_atomic(code_unit code);
