// Times Runs of MiniLM on 32 tokens, in a second thread, and appends their median processor time to the file `times`.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <thread>
#include <vector>

#include "model.h"

enum { TOKENS = 32, RUNS = 15, INT64 = 7 };

static long own_time() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int, char** arguments) {
  Handle options = create(CREATE_SESSION_OPTIONS), memory = create(CREATE_MEMORY_INFO, 1, 0);
  call(SET_POOL, options, 1);
  Handle session = create(CREATE_SESSION, new_environment(), arguments[1], options);
  std::vector<int64_t> ones(TOKENS, 1);
  const int64_t shape[] = {1, TOKENS};
  const char *input_names[] = {"input_ids", "attention_mask", "token_type_ids"}, *output_name = "last_hidden_state";
  Handle tensor = create(CREATE_TENSOR, memory, ones.data(), sizeof ones[0] * TOKENS, shape, size_t{2}, INT64);
  Handle inputs[] = {tensor, tensor, tensor};
  std::vector<long> times;
  std::thread([&] {
    for (int i = 0; i < RUNS; i++) {
      long began = own_time();
      Handle output = create(RUN, session, nullptr, input_names, inputs, size_t{3}, &output_name, size_t{1});
      times.push_back(own_time() - began);
      call(RELEASE_VALUE, output);
    }
  }).join();
  std::sort(times.begin(), times.end());
  FILE* file = fopen("times", "a");
  fprintf(file, "%ld\n", times[RUNS / 2]);
  fclose(file);
}
