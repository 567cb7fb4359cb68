// Native stacks: of the calling thread as sites, and of every thread on stderr at a crash or a hang.
// engine/stacks.py reads what is written here. Nothing here allocates: the heap may be what broke.
#include "linux.h"

#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

enum { DEPTH = 64 };
// How long one thread gets to write its stack, and how long all of them.
enum { PATIENCE_MS = 200, ALL_PATIENCE_SECONDS = 5 };
// Room for the unwinder, and for the handlers that are chained behind ours.
enum { SIGNAL_STACK_BYTES = 256 << 10 };

static volatile int has_answered, dying_of;
// What handled each fatal signal before: Python's faulthandler, which writes Python's stacks.
static struct sigaction earlier[NSIG];
static pthread_key_t stack_key;

typedef struct {
  site_id* frames;
  int count, most;
} gathered;

static _Unwind_Reason_Code gather_frame(struct _Unwind_Context* context, void* given) {
  gathered* stack = given;
  site_id site = site_of(_Unwind_GetIP(context));
  if (site) stack->frames[stack->count++] = site;
  return stack->count == stack->most ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// The innermost frames that lie in controlled modules.
int controlled_frames(site_id* frames, int most) {
  gathered stack = {frames, 0, most};
  _Unwind_Backtrace(gather_frame, &stack);
  return stack.count;
}

// Without dladdr, whose lock a stopped thread may hold.
static void write_frame(uintptr_t address) {
  struct link_map* nearest = NULL;
  for (struct link_map* map = _r_debug.r_map; map; map = map->l_next)
    if (map->l_addr <= address && (!nearest || map->l_addr > nearest->l_addr)) nearest = map;
  char line[PATH_MAX + 32];
  const char* name = nearest && *nearest->l_name ? nearest->l_name : "python";
  int size = snprintf(line, sizeof line, "  %s+0x%lx\n", name, address - (nearest ? nearest->l_addr : 0));
  if (write(2, line, size) < 0) return;
}

typedef struct {
  uintptr_t interrupted;
  int depth;
} writing;

// The frames before the interrupted one are the handler's own.
static _Unwind_Reason_Code write_caller(struct _Unwind_Context* context, void* given) {
  writing* stack = given;
  uintptr_t address = _Unwind_GetIP(context);
  if (stack->depth && address) write_frame(address);
  if (stack->depth || address == stack->interrupted) stack->depth++;
  return stack->depth == DEPTH ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static void write_own_stack(ucontext_t* context, const char* note) {
  char title[64];
  int size = snprintf(title, sizeof title, "\nNative thread %ld%s:\n", syscall(SYS_gettid), note);
  if (write(2, title, size) < 0) return;
  // First and alone, since the unwinder may block or fault.
  write_frame(program_counter(context));
  if (program_counter(context) < page_size) {  // a call through a null pointer
    return_to_caller(context);
    write_frame(program_counter(context));
  }
  _Unwind_Backtrace(write_caller, &(writing){program_counter(context), 0});
}

static void answer(int number, siginfo_t* info, void* context) {
  write_own_stack(context, "");
  has_answered = 1;
}

static bool takes_questions(int tid) {
  char name[64];
  snprintf(name, sizeof name, "/proc/self/task/%d/comm", tid);
  int file = open(name, O_RDONLY);
  ssize_t size = read(file, name, sizeof name);
  close(file);
  return size < 15 || __builtin_memcmp(name, "ortstress-watch", 15);
}

static void write_other_stacks(void) {
  char entries[4096] __attribute__((aligned(8)));
  int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY);
  for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
    for (char* at = entries; at < entries + size; at += ((struct dirent64*)at)->d_reclen) {
      int tid = atoi(((struct dirent64*)at)->d_name);
      has_answered = 0;
      if (!tid || tid == syscall(SYS_gettid) || !takes_questions(tid)) continue;
      if (syscall(SYS_tgkill, getpid(), tid, SIGUSR2)) continue;
      for (int waited = 0; !has_answered && waited < PATIENCE_MS * 10; waited++) usleep(100);
    }
  close(folder);
}

static void die(int unused) {
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, dying_of);
  signal(dying_of, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &own, NULL);
  raise(dying_of);
}

static void write_python_stacks(void) {
  if (earlier[SIGUSR1].sa_handler != SIG_DFL && earlier[SIGUSR1].sa_handler != SIG_IGN)
    earlier[SIGUSR1].sa_handler(SIGUSR1);
}

static void on_hang(int number, siginfo_t* info, void* context) {
  write_own_stack(context, "");
  write_other_stacks();
  dprintf(2, "\nEnd of native stacks\n\n");
  write_python_stacks();
}

static void on_crash(int number, siginfo_t* info, void* context) {
  my_thread = NULL;
  interrupt_single_step(context);
  // A second thread that crashes waits here, so that the first can finish writing.
  if (!__sync_bool_compare_and_swap(&dying_of, 0, number)) {
    for (int waited = 0; waited < ALL_PATIENCE_SECONDS * 100; waited++) usleep(10000);
    die(0);
  }
  // A crash must end as a crash, even if the unwinder blocks.
  signal(SIGALRM, die);
  alarm(ALL_PATIENCE_SECONDS);
  write_own_stack(context, " (crashed)");
  write_other_stacks();
  if (write(2, "\nEnd of native stacks\n\n", 23) > 0) write_python_stacks();
  die(0);
}

static void free_signal_stack(void* stack) {
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
  munmap(stack, SIGNAL_STACK_BYTES);
}

// A thread that has overflowed its stack needs another for its handler.
EXPORT void stacks_prepare_thread(void) {
  if (!stack_key || pthread_getspecific(stack_key)) return;
  void* stack = mmap(NULL, SIGNAL_STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return;
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = SIGNAL_STACK_BYTES}, NULL);
  pthread_setspecific(stack_key, stack);
}

// After faulthandler has registered SIGUSR1, and before `sched_install`.
EXPORT void stacks_install(void) {
  site_id frame;
  controlled_frames(&frame, 1);  // binds the unwinder now, while that is safe
  do pthread_key_create(&stack_key, free_signal_stack);
  while (!stack_key);
  stacks_prepare_thread();
  sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on_hang, .sa_flags = SA_SIGINFO | SA_RESTART},
            &earlier[SIGUSR1]);
  const int numbers[] = {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    sigaction(numbers[i], &(struct sigaction){.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
}
