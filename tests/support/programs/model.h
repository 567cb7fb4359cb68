// The little of ORT's C API that the programs for `ortstress exec` need. model.onnx doubles a row of 16 floats.
#pragma once
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

extern "C" const void* OrtGetApiBase();

using Handle = void*;
using Row = std::array<float, 16>;

// By index into the API's table.
enum Function {
  CREATE_ENV = 3, CREATE_SESSION = 7, RUN = 9, CREATE_SESSION_OPTIONS = 10, SET_POOL = 24, CREATE_RUN_OPTIONS = 39,
  UNSET_TERMINATE = 47, CREATE_TENSOR = 49, CREATE_MEMORY_INFO = 69, RELEASE_ENV = 92, RELEASE_SESSION = 95,
  RELEASE_VALUE = 96, RELEASE_RUN_OPTIONS = 97, RUN_WITH_BINDING = 133, CREATE_BINDING = 134, RELEASE_BINDING = 135,
  BIND_INPUT = 136, BIND_OUTPUT = 137, RUN_ASYNC = 260
};

template <typename... Arguments>
Handle call(Function function, Arguments... arguments) {
  static auto table = (*(void** (*const*)(uint32_t))OrtGetApiBase())(16);
  return ((Handle (*)(Arguments...))table[function])(arguments...);
}

template <typename... Arguments>
Handle create(Function function, Arguments... arguments) {
  Handle made = nullptr;
  if (call(function, arguments..., &made)) abort();
  return made;
}

inline const char *INPUT = "x", *OUTPUT = "y";
inline std::atomic<int> wrong_answers;

inline Handle new_environment() { return create(CREATE_ENV, 3, ""); }

// POOL is the number of intra-op threads.
inline Handle new_session(Handle environment, int pool = getenv("POOL") ? atoi(getenv("POOL")) : 1) {
  Handle options = create(CREATE_SESSION_OPTIONS);
  call(SET_POOL, options, pool);
  return create(CREATE_SESSION, environment, "model.onnx", options);
}

inline Handle tensor_of(Row& row) {
  static Handle memory = create(CREATE_MEMORY_INFO, 1, 0);
  static const int64_t shape[] = {1, 16};
  return create(CREATE_TENSOR, memory, row.data(), sizeof row, shape, size_t{2}, 1);
}

inline void run(Handle session, Handle input, Handle output, Handle options = nullptr) {
  if (call(RUN, session, options, &INPUT, &input, size_t{1}, &OUTPUT, size_t{1}, &output)) abort();
}

inline float doubled(Handle session, float x) {
  Row in, out;
  in.fill(x);
  Handle input = tensor_of(in), output = tensor_of(out);
  run(session, input, output);
  call(RELEASE_VALUE, input);
  call(RELEASE_VALUE, output);
  return out[0];
}

inline void ask(Handle session, float x) { wrong_answers += doubled(session, x) != 2 * x; }

// Each is chosen by the first argument. A second argument, `fixed`, asks for its corrected twin.
inline std::map<std::string, void (*)()> programs;
inline bool is_fixed;
inline Handle environment;
#define PROGRAM(name)                                      \
  static void name##_program();                            \
  static auto name##_row = programs[#name] = name##_program; \
  static void name##_program()
