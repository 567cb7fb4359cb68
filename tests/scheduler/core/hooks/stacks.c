// A crash names the library that it came from, even when it is a call through a null pointer or in a single step.
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "attached.h"

static void (*callback)(void);
static const int* word;

static void do_nothing(void) {}
static void step(int thread) { subject_read_and_call(word, callback); }

static void crash(const char* path, int is_null_call) {
  static const int readable = 1;
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  stacks_install();
  attach(path);
  word = &readable;
  callback = do_nothing;
  site_id point = first_point_of(step);
  if (is_null_call) callback = NULL;
  if (!is_null_call) word = NULL;
  run_with_stop(step, point, MAX_WALK);
}

static void check_crash(const char* path, int is_null_call) {
  static char text[1 << 16];
  int status;
  FILE* output = tmpfile();
  pid_t child = fork();
  if (!child) {
    dup2(fileno(output), 2);
    crash(path, is_null_call);
    _exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
  rewind(output);
  text[fread(text, 1, sizeof text - 1, output)] = 0;
  char* frames = strstr(text, "(crashed):\n");
  CHECK(frames && strstr(text, "End of native stacks"));
  char* frame = strtok(strchr(frames, '\n'), "\n");
  if (is_null_call) frame = strtok(NULL, "\n");
  CHECK(strstr(frame, strrchr(path, '/')));
  // Its caller is this program, whose frames have the host's usual name.
  CHECK(strstr(strtok(NULL, "\n"), "python+"));
}

int main(int count, char** arguments) {
  check_crash(arguments[1], 0);
  check_crash(arguments[1], 1);
}
