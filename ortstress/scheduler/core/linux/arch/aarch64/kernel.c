// Under an emulator, /proc tells of the host's system calls, by the host's numbers.
#include "a64.h"

#include <stdlib.h>
#include <sys/syscall.h>

// The calls that proc.c asks about, as an x86-64 kernel numbers them.
static const struct {
  long foreign, own;
} calls[] = {{0, SYS_read},     {1, SYS_write},   {61, SYS_wait4},       {202, SYS_futex},
             {247, SYS_waitid}, {271, SYS_ppoll}, {281, SYS_epoll_pwait}};

// A thread that reads its own entry finds there the kernel's number for `read`.
static long read_number(void) {
  static long number = -1;
  char text[32];
  if (number < 0) number = read_text(text, sizeof text, "/proc/thread-self/syscall") ? atol(text) : SYS_read;
  return number;
}

bool is_emulated(void) { return read_number() != SYS_read; }

long own_call_number(long listed) {
  if (!is_emulated()) return listed;
  for (size_t i = 0; read_number() == calls[0].foreign && i < sizeof calls / sizeof *calls; i++)
    if (calls[i].foreign == listed) return calls[i].own;
  return -1;
}
