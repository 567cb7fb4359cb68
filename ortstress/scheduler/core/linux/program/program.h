// `ortstress exec`: the core, preloaded into a program that uses ORT's C API. docs/native.md says what it does.
// Without the variable ORTSTRESS_EXEC, nothing in this folder acts.
#include "../linux.h"

#include "exchange.h"

typedef uintptr_t word;

#define CALL(name, since, form, handles) ORT_##name,
enum {
#include "ort_calls.h"
  ORT_CALLS
};
#undef CALL

// start.c. `mode` is 0 in a process that is left alone.
extern program_exchange* exchange;
extern int mode;
extern ort_user* own_user;
extern char exchange_path[];
void start_program(void);
void reach_ort(const char* library, const char* version);
void attach_new_libraries(void);
static inline bool is_in_program(site_id site) { return site >> MODULE_SHIFT > ORT_MODULE; }

// table.c
extern void* real_calls[ORT_CALLS];
extern const char* const call_names[ORT_CALLS];
// How many of ORT's calls this thread is inside.
extern THREAD_LOCAL int call_depth;
bool has_prefix(int function, const char* prefix);
static inline bool is_run(int function) {
  return function == ORT_Run || function == ORT_RunWithBinding || function == ORT_RunAsync;
}

// buffers.c: the memory of a Run's tensors.
typedef struct {
  char *begin, *end;
  bool is_output;
  uint64_t digest;
} buffer;
// The caller frees them.
buffer* buffers_of_run(int function, const word* arguments, int* count);
void note_binding_call(int function, const word* arguments);
uint64_t digest_of(const buffer* memory);
static inline bool overlap(const buffer* a, const buffer* b) { return a->begin < b->end && b->begin < a->end; }

// misuse.c
enum { STACK_DEPTH = 24, DIRECT_HANDLES = 12 };
typedef struct {
  int function, thread, depth;
  uintptr_t frames[STACK_DEPTH];
} caller;
// A call that is under way.
typedef struct open_call {
  struct open_call* next;
  caller by;
  bool is_release;
  void *binding, *environment;
  int handle_count, buffer_count;
  void **handles, *direct_handles[DIRECT_HANDLES];
  buffer* buffers;
} open_call;
void describe_call(open_call* call, int function, int handle_mask, const word* arguments, uintptr_t returns_to);
// These end the process if they find a misuse.
void open_checked(open_call* call);
void close_checked(open_call* call, bool has_failed, bool was_kept);
void check_exit(void);
bool is_released(void* handle);

// schedule.c
extern bool has_trial_begun;
void install_observer(void);
void begin_program_trial(void);
int own_number(void);
program_event* log_event(int kind, site_id site, int64_t value, int64_t detail);
void publish_record(void);
void step_before_call(open_call* call);
void step_inside_call(open_call* call);
void step_after_call(int function);
// Whether this thread has had the turn for so long that the others should have theirs.
bool has_had_its_share(sched_thread* self);
void end_holds(void);

// managed.c
void begin_managed_trial(void);
void return_from_runtime(void);
void leave_for_runtime(void);
void forget_quiet(void);

// forks.c. It returns in each fork, or at once if forking is not safe.
extern bool is_fork;
void serve_forks(void);

// listing.c: the audit of the program's own memory.
void begin_listing(void);
void resume_listing(sched_thread* self, uintptr_t address);
void list_from_thread_start(void* function);

// hooks.c
extern const hook_row exit_hooks[], program_hooks[];
