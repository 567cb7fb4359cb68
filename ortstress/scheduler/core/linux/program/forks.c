// Makes a template of the program, just before its first thread, and forks a trial for each request.
//
// A request is one byte on a named pipe. The answer, on another, is the fork's wait status.
#include "program.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

bool is_fork;

static bool is_other_thread(int tid, void* unused) { return tid != own_thread_id(); }

// Forks would share its position, its bytes or its device.
static bool is_programs_file(int descriptor, void* unused) {
  char path[40], target[40] = "";
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  return descriptor > STDERR_FILENO && readlink(path, target, sizeof target - 1) > 0 && strncmp(target, "/proc/", 6);
}

static bool has_shared_memory(void) {
  FILE* mappings = fopen("/proc/self/maps", "re");
  if (!mappings) return true;
  bool is_found = false;
  char line[2 * MAX_PATH], rights[8];
  for (unsigned long begin; !is_found && fgets(line, sizeof line, mappings);)
    is_found = sscanf(line, "%lx-%*x %7s", &begin, rights) == 2 && rights[1] == 'w' && rights[3] == 's' &&
               begin != (uintptr_t)exchange;
  fclose(mappings);
  return is_found;
}

static bool has_children(void) {
  siginfo_t child;
  return !waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL);
}

static bool can_fork(void) {
  return !any_entry("/proc/self/task", is_other_thread, NULL) && !any_entry("/proc/self/fd", is_programs_file, NULL) &&
         !has_children() && !has_shared_memory();
}

// What a trial has left behind comes to this process, a generation at a time.
static void end_children(pid_t group) {
  char children[4096];
  kill(-group, SIGKILL);
  while (has_children() && read_text(children, sizeof children, "/proc/self/task/%d/children", getpid())) {
    for (char *at = children, *end; strtol(at, &end, 10) > 0; at = end) kill(strtol(at, NULL, 10), SIGKILL);
    waitpid(-1, NULL, __WALL | (*children ? 0 : WNOHANG));
  }
}

static int open_pipe(const char* name) {
  char path[MAX_PATH + 16];
  snprintf(path, sizeof path, "%s.%s", exchange_path, name);
  return open(path, O_RDWR | O_CLOEXEC);
}

void serve_forks(void) {
  if (!can_fork()) return;
  int requests = open_pipe("requests"), answers = open_pipe("answers");
  if (requests < 0 || answers < 0) return;
  bool has_reached_ort = exchange->result.pid;
  struct sigaction programs_action;
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &programs_action);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // The first trial is the one that started this process.
  for (char request;;) {
    pid_t trial = fork();
    if (trial < 0) _exit(EXIT_FAILURE);
    if (!trial) break;
    int status = 0;
    while (waitpid(trial, &status, 0) < 0 && errno == EINTR) continue;
    end_children(trial);
    if (write(answers, &status, sizeof status) < 0 || read(requests, &request, 1) != 1) _exit(EXIT_FAILURE);
  }
  close(requests);
  close(answers);
  setpgid(0, 0);
  sigaction(SIGCHLD, &programs_action, NULL);
  if (has_reached_ort) exchange->result.pid = getpid();
  is_fork = true;
}
