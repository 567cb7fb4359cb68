// The hooks and the stops at an instruction, for Linux with glibc. What depends on the processor is in arch/.
#include "../core.h"

#include <poll.h>

#include "arch/arch.h"

// imports.c: 0 for what lies outside the controlled modules.
site_id site_of(uintptr_t address);
typedef struct {
  const char* name;
  void* hook;
  // Receives the function that the hook stands before.
  void** real;
} hook_row;
// Tables of hooks, each ending in an empty row. Those of the second list are for every library.
extern const hook_row allocator_hooks[], release_hooks[], call_hooks[], lock_hooks[], blocking_hooks[], thread_hooks[],
    signal_hooks[], hidden_state_hooks[], device_hooks[], loading_hooks[];
extern const hook_row notifying_hooks[], sleep_hooks[], descriptor_hooks[], process_hooks[], gil_hooks[];
void redirect_everywhere(const hook_row* table);
void redirect_in_cxx_runtime(const hook_row* table);
void redirect_in_controlled(const hook_row* table);
struct link_map* map_of(void* handle);
bool is_controlled(struct link_map* map);
// Its sites get this module number, or the next that is free. Returns 0, or -1 if refused.
int take_control(struct link_map* map, int64_t number);
// Gives the other libraries those hooks that they need too. Call it after `take_control`.
void hook_uncontrolled_libraries(void);
typedef struct {
  uintptr_t begin, end;
} span;
// Each controlled module's writable data, and what it mapped while it was loaded.
extern span module_data[];
extern int module_data_count;

// The site that called a hook, if the thread is under control.
#define CALLER (me() ? site_of((uintptr_t)__builtin_return_address(0)) : 0)
// Declares a hook and the pointer to its real function.
#define HOOK(result, name, ...)              \
  static result (*real_##name)(__VA_ARGS__); \
  static result hook_##name(__VA_ARGS__)
#define ROW(name) {#name, (void*)hook_##name, (void**)&real_##name}

// loading.c
bool follows_loads(void);

// calls.c
int64_t native_now(clockid_t clock);
// From then on, controlled threads see only the trial's clock.
void stop_real_clock(void);
// The next time that controlled code frees this block, it is kept instead, and this becomes NULL.
extern THREAD_LOCAL void* kept_block;

// locks.c
int lock_at(pthread_mutex_t* mutex, site_id site, bool needs_gil);
int unlock_at(pthread_mutex_t* mutex);

// sleeps.c. A timeout is at least 1, since 0 stands for no limit.
int64_t nanoseconds(const struct timespec* time);
int64_t time_until(int64_t now_ns, const struct timespec* deadline);
// Whether the calling thread's blocking calls go through the scheduler.
static inline bool declares_waits(void) { return waiter() && !is_muted; }
// As `await`, for a call that any library may make.
bool await_in_call(wait_reason reason);

// peers.c
outside_party party_of_descriptor(int descriptor);
bool holds_flock_on_same_file(int descriptor);

// proc.c. Reads a small file as text, and returns false if it cannot.
__attribute__((format(printf, 3, 4))) bool read_text(char* text, size_t size, const char* path_format, ...);
// Calls `visit` with each number in a folder, until it returns true. Returns whether it did.
bool any_entry(const char* folder, bool (*visit)(int number, void* context), void* context);

// system.c
extern volatile int monitor_id;
extern uintptr_t page_size;
extern bool samples_threads;

// threads.c
extern bool adopts_threads;
void start_held_threads_free(void);
// For program/. Either all are set, or none.
extern struct thread_observer {
  void (*held)(void);
  void (*before_waiting)(void);
  void (*before_start)(bool is_from_ort);
  void (*started)(sched_thread* self, void* function);
} thread_observer;

// stepping.c
void install_trap_handler(void);
void step_from(ucontext_t* context);

// spins.c
#define SAMPLE_SIGNAL (SIGRTMIN + 5)
void install_spin_probe(void);
// Keeps the marks in this memory, which is zero or has those of an earlier process.
void share_marks(void* memory, size_t size);
bool pass_mark(ucontext_t* context);
bool continue_probe(sched_thread* self, ucontext_t* context);

// program/listing.c: where the thread must trap, or 0, and whether it is stepped on after a trap.
uintptr_t listing_breakpoint(sched_thread* self);
bool continue_listing(sched_thread* self, ucontext_t* context);

// signals.c
void take_signal(int number, void (*handler)(int, siginfo_t*, void*), int flags);
void pass_signal_on(int number, siginfo_t* info, void* context);
