// All that depends on the processor. Each folder here fills it in for one, and nothing else tests which it is.
// Every function may be called in a signal handler.
#ifndef ORTSTRESS_ARCH_H
#define ORTSTRESS_ARCH_H
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <elf.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

// These give `code_unit`, BREAKPOINT, REGISTER_COUNT, LEAST_HEAP_BITS for the audit, ORDERS_MEMORY_WEAKLY, and
// the types of relocation that fill a slot with a function's address: CALL_SLOT, ADDRESS_SLOT and DATA_POINTER.
#if defined(__x86_64__)
#include "x86_64/processor.h"
#elif defined(__aarch64__)
#include "aarch64/processor.h"
#else
#error "there are no hooks for this processor: build portable/ in place of linux/"
#endif

// kernel.c
bool is_emulated(void);
// The SYS_ constant of a call that /proc lists, or -1.
long own_call_number(long listed);

// registers.c
uintptr_t program_counter(const ucontext_t* context);
void set_program_counter(ucontext_t* context, uintptr_t address);
// These two hold only at the first instruction of a function.
uintptr_t return_address_at_entry(const ucontext_t* context);
void return_to_caller(ucontext_t* context);
// The general registers, and a digest of each vector register.
void read_registers(const ucontext_t* context, uint64_t values[REGISTER_COUNT]);

// traps.c
void write_code(uintptr_t address, code_unit unit);
typedef enum { OTHER_TRAP, AFTER_STEP, AT_BREAKPOINT } trap_kind;
trap_kind take_trap(const siginfo_t* info, ucontext_t* context);
uintptr_t address_of_breakpoint(const ucontext_t* context);
// Makes the thread trap after one instruction. Returns false if there will be no trap, since that instruction
// has been carried out on `context` already.
bool begin_single_step(ucontext_t* context);
void end_single_steps(ucontext_t* context);
bool is_in_single_step(const ucontext_t* context);
// For a fault. Returns whether it came in a single step, which must then begin again.
bool interrupt_single_step(ucontext_t* context);

// instructions.c
bool is_return(uintptr_t address);
// The call instruction that returns there, or 0 if that cannot be told. `is_code` checks a call's target.
uintptr_t call_before(uintptr_t returns_to, bool (*is_code)(uintptr_t));
// The length of an instruction by which a loop says that it only waits, or 0 for any other.
int pause_length(uintptr_t address);
bool is_beside_pause(uintptr_t address);
void skip_pause(ucontext_t* context, uintptr_t address, int length);

bool is_write_fault(const ucontext_t* context);
typedef struct {
  // The instruction to which the access is laid.
  uintptr_t at;
  // An exchange is how a lock that was compiled inline is taken, and an addition how a pool hands out work.
  bool is_atomic, is_exchange, is_addition;
  // Where to catch the thread afterwards if one single step will not finish the access, or else 0.
  uintptr_t ends_at;
} memory_access;
// Of a fault in controlled code. It may move the thread back to where the access can be tried again.
memory_access decode_access(ucontext_t* context);

// additions.c
// The bytes that the present instruction changes, if it is an atomic addition that can be carried out here. Else 0.
int addition_size(const ucontext_t* context);
// Takes the value in memory, moves `context` past the instruction, and returns the value to store.
uint64_t carry_out_addition(ucontext_t* context, uint64_t old);

// operands.c. The address is 0 if the next instruction touches no memory, and always unless DECODES_OPERANDS.
typedef struct {
  uintptr_t address;
  bool is_store, is_atomic, is_exchange;
} memory_operand;
memory_operand next_memory_operand(const ucontext_t* context);
// One of the first three, at the first instruction of a function.
uintptr_t argument_at_entry(const ucontext_t* context, int place);
#endif
