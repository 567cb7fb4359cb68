// A server in C that uses ORT's C API. Unless it `drains`, stopping it frees the session under a request.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

void* (**OrtGetApiBase(void))(uint32_t);

// By index into ORT's table.
enum { ENV = 3, SESSION = 7, RUN = 9, OPTIONS = 10, THREADS = 24, TENSOR = 49, DATA = 51, MEMORY = 69 };
enum { FREE_MEMORY = 94, FREE_SESSION = 95, FREE_VALUE = 96, FREE_OPTIONS = 100 };
static void* (**api)();
static void *env, *session;
static int drains;
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_INITIALIZER;

void server_start(const char* model, int with_drain) {
  void* options;
  api = OrtGetApiBase()[0](16);
  drains = with_drain;
  if (!env) api[ENV](4L, "server", &env);
  api[OPTIONS](&options);
  api[THREADS](options, 1L);
  if (api[SESSION](env, model, options, &session)) abort();
  api[FREE_OPTIONS](options);
}

static int answer(void* with, int number) {
  float x[16] = {number}, *y;
  void *memory, *input, *output = NULL;
  api[MEMORY](0L, 0L, &memory);
  api[TENSOR](memory, x, sizeof x, (int64_t[]){1, 16}, 2L, 1L, &input);
  if (api[RUN](with, NULL, (const char*[]){"x"}, &input, 1L, (const char*[]){"y"}, 1L, &output)) abort();
  api[DATA](output, &y);
  int result = y[0];
  api[FREE_VALUE](output);
  api[FREE_VALUE](input);
  api[FREE_MEMORY](memory);
  return result;
}

int server_answer(int number) {
  pthread_rwlock_rdlock(&in_use);
  void* current = session;
  if (!drains) pthread_rwlock_unlock(&in_use);
  int result = current ? answer(current, number) : 0;
  if (drains) pthread_rwlock_unlock(&in_use);
  return result;
}

void server_stop(void) {
  pthread_rwlock_wrlock(&in_use);
  api[FREE_SESSION](session);
  session = NULL;
  pthread_rwlock_unlock(&in_use);
}
