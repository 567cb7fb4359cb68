// Writes every thread's native stack to stderr on a fatal signal, or on SIGUSR1 for a hang.
#include "core.h"

#include <dirent.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DEPTH = 48, PATIENCE_MS = 200 };
static volatile int answered, dumping;

static void write_own_stack(int number) {
  void* frames[DEPTH];
  char title[48];
  int size = snprintf(title, sizeof title, "\nNative thread %ld:\n", syscall(SYS_gettid));
  if (write(2, title, size) > 0) backtrace_symbols_fd(frames, backtrace(frames, DEPTH), 2);
  answered = 1;
}

// Allocates nothing: the heap may be what broke.
static void write_all_stacks(void) {
  char entries[4096] __attribute__((aligned(8)));
  int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY);
  write_own_stack(0);
  for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
    for (char* at = entries; at < entries + size; at += ((struct dirent64*)at)->d_reclen) {
      int tid = atoi(((struct dirent64*)at)->d_name);
      answered = 0;
      if (!tid || tid == syscall(SYS_gettid) || syscall(SYS_tgkill, getpid(), tid, SIGUSR2)) continue;
      for (int waited = 0; !answered && waited < PATIENCE_MS * 10; waited++) usleep(100);
    }
  close(folder);
}

static void on_signal(int number) {
  me = NULL;
  // A second thread that crashes waits here, so that the first can finish writing.
  if (__atomic_exchange_n(&dumping, 1, __ATOMIC_SEQ_CST))
    for (int waited = 0; waited < PATIENCE_MS * 10; waited++) usleep(1000);
  else
    write_all_stacks();
  if (write(2, "\nEnd of native stacks\n", 22) < 0 || number == SIGUSR1) return;
  signal(number, SIG_DFL);
  raise(number);
}

EXPORT void stacks_install(void) {
  void* frame;
  backtrace(&frame, 1);  // loads the unwinder now, while that is safe
  sigaction(SIGUSR2, &(struct sigaction){.sa_handler = write_own_stack, .sa_flags = SA_RESTART}, NULL);
  const int numbers[] = {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGUSR1};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    sigaction(numbers[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
}
