// The plain parts of system.h, on Linux.
#include "linux.h"

#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

volatile int monitor_id;
uintptr_t page_size;
bool samples_threads = true;
// As the process began: a controlled trial pins its own threads to one core.
static cpu_set_t first_cores;
static int first_policy;

// At load, since libraries are attached before the scheduler is installed.
__attribute__((constructor)) static void find_page_size(void) { page_size = sysconf(_SC_PAGESIZE); }

void install_system(void) {
  install_trap_handler();
  install_spin_probe();
  sched_getaffinity(0, sizeof first_cores, &first_cores);
  first_policy = sched_getscheduler(0);
}

EXPORT int64_t sched_has_hooks(void) { return true; }
EXPORT int64_t sched_orders_memory_weakly(void) { return ORDERS_MEMORY_WEAKLY; }
EXPORT int64_t sched_is_emulated(void) { return is_emulated(); }

void sleep_while(volatile int* word, int value) { syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL); }
void wake_sleepers(volatile int* word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL); }
int own_thread_id(void) { return syscall(SYS_gettid); }

void prepare_monitor_thread(void) {
  monitor_id = own_thread_id();
  pthread_setname_np(pthread_self(), "ortstress-watch");
  sched_setaffinity(0, sizeof first_cores, &first_cores);
  sched_setscheduler(0, first_policy, &(struct sched_param){0});
}

int64_t cpu_time_of(sched_thread* thread) {
  clockid_t clock;
  return pthread_getcpuclockid(thread->id, &clock) ? 0 : now(clock);
}

bool is_asleep(sched_thread* thread) {
  char text[128];
  // Without /proc, a loss of control is safer than a hang.
  if (!read_text(text, sizeof text, "/proc/self/task/%d/stat", (int)thread->record.tid)) return true;
  char* name_end = strrchr(text, ')');
  // A main thread that has left with pthread_exit stays as a zombie.
  return name_end && (name_end[2] == 'S' || name_end[2] == 'Z');
}

void sample(sched_thread* thread) {
  if (samples_threads) syscall(SYS_tgkill, getpid(), (int)thread->record.tid, SAMPLE_SIGNAL);
}

void write_stacks(void) { raise(SIGUSR1); }
