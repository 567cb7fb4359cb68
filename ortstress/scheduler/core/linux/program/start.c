// What happens as a process of the command starts: it finds out whether it is the one to schedule, and takes control.
#include "program.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

program_exchange* exchange;
int mode;
ort_user* own_user;
char exchange_path[MAX_PATH];

static char executable[MAX_PATH];
static int64_t nth;
static void* ort_handle;
static struct link_map* last_attached;
static THREAD_LOCAL bool is_attaching;

// These implement what the hooks stand before, so a thread must never be stopped inside them.
static const char* const runtime_libraries[] = {
    "ld-",       "linux-",      "libc.",       "libm.",       "libmvec.",     "libdl.",  "librt.",  "libpthread.",
    "libgcc_s.", "libstdc++.",  "libtcmalloc", "libjemalloc", "libmimalloc",  "libasan", "libubsan", "libnss_",
    "libunwind", "libatomic.",  "libcuda.",    "libresolv.",  "ortstress-core"};

static bool is_runtime_library(const char* path) {
  const char* name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  for (size_t i = 0; i < sizeof runtime_libraries / sizeof *runtime_libraries; i++)
    if (!strncmp(name, runtime_libraries[i], strlen(runtime_libraries[i]))) return true;
  return false;
}

static void give_up(const char* what, const char* path) {
  snprintf(exchange->result.problem, MAX_PATH, "%.200s %.800s", what, path);
  _exit(EXIT_FAILURE);
}

// NULL is the executable.
static void attach(const char* path) {
  static int count;
  if (count == MAX_PROGRAM_MODULES || sched_attach(path)) give_up("cannot take control of", path ? path : executable);
  snprintf(exchange->modules[count++], MAX_PATH, "%s", path ? path : executable);
  exchange->module_count = count;
}

// Each stays loaded from then on, so the loader's list only grows behind `last_attached`.
void attach_new_libraries(void) {
  if (mode != SCHEDULES_ALL || !last_attached || !last_attached->l_next || is_attaching) return;
  if (has_trial_begun && !me()) return;
  is_attaching = true;
  for (struct link_map* map = last_attached->l_next; map; map = map->l_next) {
    void* handle = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
    if (handle && handle != ort_handle && !is_runtime_library(map->l_name)) attach(map->l_name);
    last_attached = map;
  }
  redirect_everywhere(exit_hooks);
  redirect_everywhere(program_hooks);
  is_attaching = false;
}

// ORT comes first, also if the program would load it later, since sites number it so.
static void take_whole_control(void) {
  ort_handle = dlopen(exchange->library, RTLD_NOW);
  if (!ort_handle) give_up("cannot load ORT before the program does:", dlerror());
  stacks_install();
  sched_install();
  share_marks(exchange->marks, sizeof exchange->marks);
  install_observer();
  attach(exchange->library);
  attach(NULL);
  last_attached = _r_debug.r_map;
  attach_new_libraries();
  sched_hold_threads(0);
}

// A managed runtime keeps every signal for itself, so no thread is sampled or stepped.
static void prepare_for_runtime(void) {
  struct sigaction trap, sample;
  sigaction(SIGTRAP, NULL, &trap);
  sigaction(SAMPLE_SIGNAL, NULL, &sample);
  sched_install();
  sigaction(SIGTRAP, &trap, NULL);
  sigaction(SAMPLE_SIGNAL, &sample, NULL);
  samples_threads = false;
  install_observer();
}

static void note_user(const char* library, const char* version) {
  int64_t index = __atomic_fetch_add(&exchange->result.user_count, 1, __ATOMIC_RELAXED);
  if (index >= MAX_USERS) return;
  own_user = &exchange->users[index];
  *own_user = (ort_user){.pid = getpid(), .nth = nth};
  snprintf(own_user->executable, MAX_PATH, "%s", executable);
  char folder[MAX_PATH / 2] = "";
  bool is_relative = *library != '/' && getcwd(folder, sizeof folder);
  snprintf(own_user->library, MAX_PATH, "%s%s%.*s", folder, is_relative ? "/" : "", MAX_PATH / 2 - 1, library);
  snprintf(own_user->version, MAX_NAME, "%s", version);
  size_t used = 0;
  for (struct link_map* map = _r_debug.r_map; map && used < MAX_TEXT; map = map->l_next)
    used += snprintf(own_user->loaded + used, MAX_TEXT - used, "%s\n", map->l_name);
}

void reach_ort(const char* library, const char* version) {
  if (mode == ONLY_COUNTS) return note_user(library, version);
  exchange->result.pid = getpid();
  if (mode != SCHEDULES_CALLS) return;
  attach(library);
  redirect_everywhere(exit_hooks);
  begin_managed_trial();
}

// Counts the processes of this executable that started before this one.
static int64_t register_process(void) {
  uint64_t digest = 0;
  for (const char* at = executable; *at; at++) digest = digest * 1031 + *at;
  int64_t index = __atomic_fetch_add(&exchange->result.process_count, 1, __ATOMIC_RELAXED), earlier = 0;
  if (index >= MAX_PROCESSES) return -1;
  exchange->processes[index] = digest;
  for (int i = 0; i < index; i++) earlier += exchange->processes[i] == (int64_t)digest;
  return earlier;
}

static bool open_exchange(void) {
  const char* path = getenv("ORTSTRESS_EXEC");
  int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return false;
  void* memory = mmap(NULL, sizeof *exchange, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) return false;
  exchange = memory;
  snprintf(exchange_path, MAX_PATH, "%s", path);
  return readlink("/proc/self/exe", executable, MAX_PATH - 1) > 0;
}

static void on_main_exit(void* unused) { check_exit(); }
extern int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);

static void leave_programs_child_alone(void) {
  if (mode != ONLY_COUNTS && has_trial_begun) mode = 0;
}

// Another library's constructor may reach ORT before this one has run, and then calls it.
__attribute__((constructor)) void start_program(void) {
  static bool has_started;
  if (has_started) return;
  has_started = true;
  if (!open_exchange()) return;
  page_size = sysconf(_SC_PAGESIZE);  // its own constructor may not have run yet
  nth = register_process();
  if (exchange->mode != ONLY_COUNTS && (nth != exchange->nth || strcmp(executable, exchange->executable))) return;
  mode = exchange->mode;
  if (mode == ONLY_COUNTS) return;
  // A return from main runs this before any static destructor. An atexit handler would come after ORT's.
  __cxa_thread_atexit_impl(on_main_exit, NULL, &mode);
  pthread_atfork(NULL, NULL, leave_programs_child_alone);
  if (mode == SCHEDULES_ALL) take_whole_control();
  if (mode == SCHEDULES_CALLS) prepare_for_runtime();
}
