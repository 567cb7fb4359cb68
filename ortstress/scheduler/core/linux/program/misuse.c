// Checks each of ORT's calls against those that are under way, and against what has been released.
#include "program.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

// A prime. An object that is released takes the place of an earlier one with the same remainder.
enum { REMEMBERED_RELEASES = 16381 };
enum { NO_FUNCTION = -1, MISUSE_STATUS = 87 };

// It guards all of these, and is never held across a call into ORT.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static open_call* open_calls;
static int environments;
// Their memory is never given back, so no later object has the same address.
typedef struct {
  void* handle;
  caller by;
} release;
static release* releases[REMEMBERED_RELEASES];

typedef struct {
  caller* stack;
  uintptr_t first;
} unwinding;

static _Unwind_Reason_Code add_frame(struct _Unwind_Context* context, void* given) {
  unwinding* state = given;
  uintptr_t address = _Unwind_GetIP(context);
  if (address && (state->stack->depth || !state->first || address == state->first))
    state->stack->frames[state->stack->depth++] = address;
  return state->stack->depth == STACK_DEPTH ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// From the frame `first`, or with 0 from here.
static void take_stack(caller* stack, uintptr_t first) {
  stack->depth = 0;
  _Unwind_Backtrace(add_frame, &(unwinding){stack, first});
  if (!stack->depth) stack->frames[stack->depth++] = first;
}

static void write_side(misuse_side* side, const caller* by) {
  side->thread = by->thread;
  snprintf(side->call, MAX_NAME, "%s", by->function == NO_FUNCTION ? "" : call_names[by->function]);
  size_t used = side->stack[0] = 0;
  for (int i = 0; i < by->depth && used < MAX_TEXT; i++) {
    struct link_map* nearest = _r_debug.r_map;
    for (struct link_map* map = nearest; map; map = map->l_next)
      if (map->l_addr <= by->frames[i] && (map->l_addr > nearest->l_addr || nearest->l_addr > by->frames[i])) nearest = map;
    const char* name = *nearest->l_name ? nearest->l_name : exchange->executable;
    used += snprintf(side->stack + used, MAX_TEXT - used, "  %s+0x%lx\n", name, by->frames[i] - nearest->l_addr);
  }
}

// The process ends before the misuse can do any damage.
static void report(int rule, caller* own, const caller* other) {
  if (own->depth == 1) take_stack(own, own->frames[0]);
  write_side(&exchange->sides[0], own);
  write_side(&exchange->sides[1], other);
  publish_record();
  exchange->result.misuse = rule;
  _exit(MISUSE_STATUS);
}

static bool changes_binding(int function) {
  return function == ORT_RunWithBinding || has_prefix(function, "Bind") || has_prefix(function, "ClearBound");
}

static void* binding_in(int function, const word* arguments) {
  if (function == ORT_RunWithBinding) return (void*)arguments[2];
  return changes_binding(function) || has_prefix(function, "GetBoundOutput") ? (void*)arguments[0] : NULL;
}

static void add_handles(open_call* call, void* const* handles, word count) {
  for (word i = 0; handles && i < count; i++)
    if (handles[i]) call->handles[call->handle_count++] = handles[i];
}

void describe_call(open_call* call, int function, int handle_mask, const word* arguments, uintptr_t returns_to) {
  bool has_values = function == ORT_Run || function == ORT_RunAsync;
  *call = (open_call){.by = {function, 0, 1, {returns_to}}, .binding = binding_in(function, arguments)};
  if (function == ORT_ReleaseEnv) call->environment = (void*)arguments[0];
  call->is_release = handle_mask == 1 && arguments[0] && has_prefix(function, "Release");
  call->handles = has_values ? calloc(DIRECT_HANDLES + arguments[4] + arguments[6], sizeof(void*)) : NULL;
  if (call->handles) {
    add_handles(call, (void**)arguments[3], arguments[4]);
    add_handles(call, (void**)arguments[7], arguments[6]);
  } else {
    call->handles = call->direct_handles;
  }
  for (int i = 0; i < DIRECT_HANDLES; i++)
    if (handle_mask >> i & 1) add_handles(call, (void**)&arguments[i], 1);
  // Unwinding takes longer than most calls do, so the lesser ones get only their caller.
  bool is_main_release = function == ORT_ReleaseSession || function == ORT_ReleaseValue ||
                         function == ORT_ReleaseRunOptions || function == ORT_ReleaseIoBinding;
  if (is_run(function) || is_main_release || call->binding || has_prefix(function, "CreateSession"))
    take_stack(&call->by, returns_to);
}

static release* release_of(void* handle) {
  release* found = releases[(uintptr_t)handle % REMEMBERED_RELEASES];
  return found && found->handle == handle ? found : NULL;
}

bool is_released(void* handle) {
  pthread_mutex_lock(&lock);
  bool is_gone = release_of(handle);
  for (open_call* call = open_calls; call; call = call->next) is_gone |= call->is_release && call->handles[0] == handle;
  pthread_mutex_unlock(&lock);
  return is_gone;
}

static bool is_given(const open_call* call, void* handle) {
  for (int i = 0; i < call->handle_count; i++)
    if (call->handles[i] == handle) return true;
  return false;
}

static bool share_a_buffer(const open_call* one, const open_call* other) {
  for (buffer* a = one->buffers; a < one->buffers + one->buffer_count; a++)
    for (buffer* b = other->buffers; b < other->buffers + other->buffer_count; b++)
      if ((a->is_output || b->is_output) && overlap(a, b)) return true;
  return false;
}

static int conflict_between(const open_call* call, const open_call* other) {
  int function = call->by.function;
  if (call->is_release && is_given(other, call->handles[0])) return RELEASED_IN_USE;
  if (other->is_release && is_given(call, other->handles[0])) return USED_AFTER_RELEASE;
  if (call->binding && call->binding == other->binding &&
      (changes_binding(function) || changes_binding(other->by.function)))
    return SHARED_BINDING;
  return share_a_buffer(call, other) ? SHARED_BUFFER : 0;
}

static open_call* any_open_run(void) {
  open_call* call = open_calls;
  while (call && !is_run(call->by.function)) call = call->next;
  return call;
}

// An input may be its own Run's output.
static bool is_only_read(const open_call* call, const buffer* memory) {
  for (buffer* other = call->buffers; other < call->buffers + call->buffer_count; other++)
    if (other->is_output && overlap(memory, other)) return false;
  return true;
}

void open_checked(open_call* call) {
  call->by.thread = own_number();
  pthread_mutex_lock(&lock);
  for (int i = 0; i < call->handle_count; i++)
    if (release_of(call->handles[i])) report(USED_AFTER_RELEASE, &call->by, &release_of(call->handles[i])->by);
  for (open_call* other = open_calls; other; other = other->next) {
    int rule = conflict_between(call, other);
    if (rule) report(rule, &call->by, &other->by);
  }
  // ORT counts the references to its one environment.
  if (call->environment && !--environments && any_open_run())
    report(RELEASED_IN_USE, &call->by, &any_open_run()->by);
  call->next = open_calls;
  open_calls = call;
  pthread_mutex_unlock(&lock);
  for (buffer* memory = call->buffers; memory < call->buffers + call->buffer_count; memory++)
    if (is_only_read(call, memory)) memory->digest = digest_of(memory);
}

void close_checked(open_call* call, bool has_failed, bool was_kept) {
  bool has_changed = false;
  for (buffer* memory = call->buffers; memory < call->buffers + call->buffer_count; memory++)
    has_changed |= is_only_read(call, memory) && memory->digest != digest_of(memory);
  pthread_mutex_lock(&lock);
  if (has_changed) report(INPUT_CHANGED, &call->by, &(caller){.function = NO_FUNCTION, .thread = -1});
  environments += !has_failed && has_prefix(call->by.function, "CreateEnv");
  release** remembered = was_kept ? &releases[(uintptr_t)call->handles[0] % REMEMBERED_RELEASES] : NULL;
  if (remembered && (*remembered || (*remembered = malloc(sizeof **remembered))))
    **remembered = (release){call->handles[0], call->by};
  open_call** link = &open_calls;
  while (*link != call) link = &(*link)->next;
  *link = call->next;
  pthread_mutex_unlock(&lock);
  if (call->handles != call->direct_handles) free(call->handles);
  free(call->buffers);
}

void check_exit(void) {
  if (!mode || mode == ONLY_COUNTS || exchange->result.pid != getpid()) return;
  publish_record();
  // A callback that exits from inside its own thread's Run races with nobody.
  if (call_depth) return;
  pthread_mutex_lock(&lock);
  if (any_open_run()) {
    caller own = {.function = NO_FUNCTION, .thread = own_number()};
    take_stack(&own, 0);
    report(EXIT_IN_RUN, &own, &any_open_run()->by);
  }
  pthread_mutex_unlock(&lock);
}
