// One thread makes a Run, and the main thread does something else 30 ms later. Some of those break ORT's rules if
// the Run is slow, and some never do.
#include <chrono>
#include <thread>

#include "model.h"

namespace {
Row in, out, other_out;
Handle session, input, output, options, binding;

void run_bound() { call(RUN_WITH_BINDING, session, options, binding); }
void run_unbound() { run(session, input, output, options); }

void beside(void (*slow_run)(), void (*then)(), bool waits = true) {
  session = new_session(environment);
  input = tensor_of(in), output = tensor_of(out), options = create(CREATE_RUN_OPTIONS);
  binding = create(CREATE_BINDING, session);
  call(BIND_INPUT, binding, INPUT, input);
  call(BIND_OUTPUT, binding, OUTPUT, output);
  std::thread runner(slow_run);
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  then();
  waits ? runner.join() : runner.detach();
}
}  // namespace

PROGRAM(releases_session) { beside(run_unbound, [] { call(RELEASE_SESSION, session); }); }
PROGRAM(releases_value) { beside(run_unbound, [] { call(RELEASE_VALUE, input); }); }
PROGRAM(releases_options) { beside(run_unbound, [] { call(RELEASE_RUN_OPTIONS, options); }); }
PROGRAM(releases_binding) { beside(run_bound, [] { call(RELEASE_BINDING, binding); }); }
PROGRAM(releases_environment) { beside(run_unbound, [] { call(RELEASE_ENV, environment); }); }
PROGRAM(shares_binding) { beside(run_bound, run_bound); }
PROGRAM(shares_value) { beside(run_unbound, run_unbound); }
PROGRAM(shares_buffer) { beside(run_bound, [] { run(session, input, tensor_of(out)); }); }
PROGRAM(changes_input) { beside(run_unbound, [] { in[3] = 1; }); }
PROGRAM(exits) { beside(run_unbound, [] {}, false); }

PROGRAM(shares_session_and_input) { beside(run_unbound, [] { run(session, input, tensor_of(other_out), options); }); }
PROGRAM(releases_bound_value) { beside(run_bound, [] { call(RELEASE_VALUE, input); }); }
PROGRAM(unsets_terminate) { beside(run_unbound, [] { call(UNSET_TERMINATE, options); }); }
PROGRAM(releases_second_environment) { beside(run_unbound, [] { call(RELEASE_ENV, new_environment()); }); }
