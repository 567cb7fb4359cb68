// A request to a device's driver is a wait for the outside: the others run until it returns.
//
// Only controlled libraries get this hook. Another library might hold a lock meanwhile that the scheduler cannot see.
#include "audit/audit.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static bool asks_a_device(int descriptor, unsigned long request) {
  enum { TERMINAL_REQUESTS = 'T' };
  struct stat file;
  int saved_errno = errno;
  bool is_device = _IOC_TYPE(request) != TERMINAL_REQUESTS && !fstat(descriptor, &file) && S_ISCHR(file.st_mode);
  errno = saved_errno;
  return is_device;
}

HOOK(int, ioctl, int descriptor, unsigned long request, void* argument) {
  if (!declares_waits() || !asks_a_device(descriptor, request)) return real_ioctl(descriptor, request, argument);
  // The kernel cannot write to a page that an audit has protected.
  suspend_watch();
  sched_begin_outside();
  int status = real_ioctl(descriptor, request, argument), its_errno = errno;
  sched_end_outside();
  resume_watch();
  errno = its_errno;
  return status;
}

const hook_row device_hooks[] = {ROW(ioctl), {0}};
