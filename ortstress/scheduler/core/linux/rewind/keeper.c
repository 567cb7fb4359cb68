// The keeper of rewind.h: starts each process, waits for its end, and reports that.
#include "rewind.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

enum { STACK_BYTES = 1 << 16, LEAST_RSEQ_BYTES = 32, UNREGISTER = 1 };

// In memory that is never put back.
typedef struct {
  char stack[STACK_BYTES], starting_stack[STACK_BYTES];
  ucontext_t in_fork, own;
  int report_pipe;
  // What the kernel knows of a thread, and gives a fork but not a process that shares its memory.
  pid_t* thread_id;
  void* robust_list;
  size_t robust_list_bytes;
  stack_t signal_stack;
  _Alignas(4096) char record[];
} keeper_state;

static int next_report_pipe = -1, next_to_close;
static keeper_state* keeper;

// The kernel writes the number of a thread's core there.
static void register_rseq(int flags) {
#ifdef RSEQ_SIG
  int size = __rseq_size < LEAST_RSEQ_BYTES ? LEAST_RSEQ_BYTES : __rseq_size;
  if (__rseq_size) syscall(SYS_rseq, (char*)__builtin_thread_pointer() + __rseq_offset, size, flags, RSEQ_SIG);
#endif
}

static int return_from_fork(void* unused) {
  syscall(SYS_set_robust_list, keeper->robust_list, keeper->robust_list_bytes);
  sigaltstack(&keeper->signal_stack, NULL);
  register_rseq(0);
  return setcontext(&keeper->in_fork);
}

static pid_t start_process(void) {
  int flags = CLONE_VM | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD;
  return clone(return_from_fork, keeper->starting_stack + STACK_BYTES, flags, NULL, NULL, NULL, keeper->thread_id);
}

static pid_t start_sleeper(void) {
  pid_t parent = getpid(), sleeper = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (sleeper) return sleeper;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  while (getppid() == parent) pause();
  _exit(0);
}

// One that the last process has left behind might still share a page with it.
static bool has_only_child(pid_t child) {
  char text[32], expected[32];
  snprintf(expected, sizeof expected, "%d ", child);
  return read_text(text, sizeof text, "/proc/self/task/%d/children", getpid()) && !strcmp(text, expected);
}

// While a process runs, its main thread has this one's thread-local storage, so this makes only bare system calls.
static void keep(void) {
  memory_record* record = (memory_record*)keeper->record;
  span own = {(uintptr_t)keeper, (uintptr_t)keeper->record + memory_record_bytes};
  keeper_state* state = keeper;
  if (!record_memory(record, own)) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  register_rseq(UNREGISTER);
  pid_t sleeper = start_sleeper(), process = sleeper < 0 ? -1 : start_process();
  bool has_started_any = process > 0;
  while (process > 0) {
    int status;
    if (syscall(SYS_wait4, process, &status, 0, NULL) < 0) _exit(1);
    process = !status && has_only_child(sleeper) && restore_memory(record, sleeper) ? start_process() : -1;
    int64_t report = process > 0 ? NEXT_HAS_STARTED : KEEPER_ENDS + status;
    syscall(SYS_write, state->report_pipe, &(int64_t){-report}, sizeof report);
  }
  if (sleeper > 0) {
    syscall(SYS_kill, sleeper, SIGKILL);
    syscall(SYS_wait4, sleeper, NULL, 0, NULL);
  }
  if (has_started_any) _exit(0);
  register_rseq(0);
}

static void forget_request(void) { next_report_pipe = -1; }

// Where a keeper cannot work, it goes on as a plain fork.
static void become_keeper(void) {
  int report_pipe = next_report_pipe;
  forget_request();
  if (report_pipe < 0) return;
  close(next_to_close);
  keeper = mmap(NULL, sizeof *keeper + memory_record_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (keeper == MAP_FAILED || prctl(PR_GET_TID_ADDRESS, &keeper->thread_id)) return;
  keeper->report_pipe = report_pipe;
  syscall(SYS_get_robust_list, 0, &keeper->robust_list, &keeper->robust_list_bytes);
  sigaltstack(NULL, &keeper->signal_stack);
  getcontext(&keeper->own);
  keeper->own.uc_stack = (stack_t){.ss_sp = keeper->stack, .ss_size = STACK_BYTES};
  keeper->own.uc_link = &keeper->in_fork;
  sigfillset(&keeper->own.uc_sigmask);
  makecontext(&keeper->own, keep, 0);
  swapcontext(&keeper->in_fork, &keeper->own);
}

// At load, so that the handlers of the libraries that come later run in each process.
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, forget_request, become_keeper); }

EXPORT void sched_keep_next_fork(int64_t report_pipe, int64_t to_close) {
  next_report_pipe = report_pipe;
  next_to_close = to_close;
}
