// Breakpoints and single steps. There is no trap flag, so a step runs a copy of its instruction, with
// a breakpoint behind it. The library's code stays as it is, and no other thread can meet that breakpoint.
#include "a64.h"

#include <string.h>
#include <sys/mman.h>

// The oldest copy makes room for a new one. A thread is in a copy for one instruction, so it has long left.
enum { COPY_COUNT = 1 << 16, COPY_ROOM = 28 };

// After the copied instructions come the exits: breakpoints whose number says where the thread goes on,
// in instructions from `origin`.
typedef struct {
  uintptr_t origin;
  int64_t length;
  code_unit code[COPY_ROOM];
} copy;
_Static_assert(COPY_ROOM >= 2 * LONGEST_SEQUENCE + 2, "each instruction of a sequence may need an exit");

static copy* copies;
// Changed atomically. An entry of `latest` is only a hint, and is checked against the copy.
static uint32_t copies_made;
static uint16_t latest[COPY_COUNT];

static void flush(void* begin, size_t size) { __builtin___clear_cache((char*)begin, (char*)begin + size); }

void write_code(uintptr_t address, code_unit unit) {
  *(volatile code_unit*)address = unit;
  flush((void*)address, INSTRUCTION);
}

// If this is refused, so is the patching of libraries, and nothing is ever stepped.
__attribute__((constructor)) static void map_copies(void) {
  int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
  void* memory = mmap(NULL, COPY_COUNT * sizeof(copy), rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  copies = memory == MAP_FAILED ? NULL : memory;
}

static copy* copy_at(uintptr_t address) {
  uintptr_t index = (address - (uintptr_t)copies) / sizeof(copy);
  return copies && index < COPY_COUNT ? &copies[index] : NULL;
}

// Returns where its code begins.
static uintptr_t publish(const copy* wanted) {
  uint16_t* hint = &latest[wanted->origin / INSTRUCTION % COPY_COUNT];
  copy* found = &copies[__atomic_load_n(hint, __ATOMIC_ACQUIRE)];
  if (memcmp(found, wanted, sizeof *found)) {
    found = &copies[__atomic_fetch_add(&copies_made, 1, __ATOMIC_RELAXED) % COPY_COUNT];
    *found = *wanted;
    flush(found, sizeof *found);
    __atomic_store_n(hint, found - copies, __ATOMIC_RELEASE);
  }
  return (uintptr_t)found->code;
}

static code_unit exit_to(int64_t distance) { return BREAKPOINT | (uint16_t)distance << 5; }

static code_unit with_distance(code_unit code, int width, int distance) {
  return (code & ~(((1u << width) - 1) << 5)) | distance << 5;
}

static void copy_one(copy* made) {
  code_unit code = made->code[0] = code_at(made->origin);
  made->length = 1;
  made->code[1] = exit_to(1);
  if (!is_literal_load(code)) return;
  int form = field(code, 30, 2), size = field(code, 26, 1) ? 4 << form : form == 1 ? 8 : form == 3 ? 0 : 4;
  memcpy(&made->code[2], (void*)(made->origin + signed_field(code, 5, 19) * INSTRUCTION), size);
  made->code[0] = with_distance(code, 19, 2);
}

// A trap between an exclusive load and its store would make the store fail for ever.
static bool copy_sequence(copy* made) {
  int length = sequence_length(made->origin);
  if (!length) return false;
  // With its retry, so that a store which fails by chance adds no step.
  uintptr_t after = made->origin + length * INSTRUCTION;
  made->length = length + (is_zero_branch(code_at(after)) && branch_target(after, code_at(after)) == made->origin);
  memcpy(made->code, (void*)made->origin, made->length * INSTRUCTION);
  int exit = made->length;
  made->code[exit++] = exit_to(made->length);
  for (int i = 1; i < length; i++) {
    code_unit code = made->code[i];
    if (!is_conditional_branch(code)) continue;
    int64_t target = i + signed_field(code, 5, distance_width(code));
    if (target > i && target < length) continue;
    if (target != (int16_t)target) return false;
    made->code[i] = with_distance(code, distance_width(code), exit - i);
    made->code[exit++] = exit_to(target);
  }
  return true;
}

bool begin_single_step(ucontext_t* context) {
  copy made = {.origin = program_counter(context)};
  code_unit code = code_at(made.origin);
  if (!copies || is_breakpoint(code)) return true;
  if (outlined_atomic(made.origin)) {
    // The helper runs in place, and returns to an exit.
    made.code[0] = exit_to(1);
    write_register(context, LINK_REGISTER, publish(&made));
    set_program_counter(context, branch_target(made.origin, code));
    return true;
  }
  if (emulate(context)) return false;
  if (!copy_sequence(&made)) copy_one(&made);
  set_program_counter(context, publish(&made));
  return true;
}

// Shows the thread where it is in the library's own code. Returns whether it had reached an exit.
static bool leave_copy(ucontext_t* context) {
  copy* called_from = copy_at(read_register(context, LINK_REGISTER));
  if (called_from) write_register(context, LINK_REGISTER, called_from->origin + INSTRUCTION);
  copy* inside = copy_at(program_counter(context));
  if (!inside) return false;
  int64_t index = (code_unit*)program_counter(context) - inside->code;
  bool is_exit = index >= inside->length;
  int64_t distance = is_exit ? signed_field(inside->code[index], 5, 16) : index;
  set_program_counter(context, inside->origin + distance * INSTRUCTION);
  return is_exit;
}

trap_kind take_trap(const siginfo_t* info, ucontext_t* context) {
  if (info->si_code != TRAP_BRKPT) return OTHER_TRAP;
  return leave_copy(context) ? AFTER_STEP : AT_BREAKPOINT;
}

uintptr_t address_of_breakpoint(const ucontext_t* context) { return program_counter(context); }

// Nothing is left of a step once its trap has been taken.
void end_single_steps(ucontext_t* context) {}

bool is_in_single_step(const ucontext_t* context) {
  return copy_at(program_counter(context)) || copy_at(read_register(context, LINK_REGISTER));
}

bool interrupt_single_step(ucontext_t* context) {
  if (!is_in_single_step(context)) return false;
  leave_copy(context);
  restart_sequence(context);
  return true;
}
