# Runs race against start_profiling and end_profiling, on two sessions and under each guard.
# `none` is ORT as it is. `double_checked` still lets an end land inside a run. `drain` is clean.
name: race
seed: 7

sessions:
  main:                     # profiled from its creation
    model: builtin:mlp
    options: {enable_profiling: true, intra_op_num_threads: 1}
    dims: {batch: [1, 8]}
  windowed:                 # profiled only between a start and an end
    model: builtin:branching
    options: {intra_op_num_threads: 1}

actors:
  callers: {session: [main, windowed], threads: 2, steps: [run], repeat: 2}
  ender: {session: main, steps: [end_profiling]}
  profilers: {session: windowed, threads: 2, steps: [start_profiling, end_profiling]}

matrix:
  sessions.*.guard: [none, double_checked, drain]

known:
  # An end inside a run. Up to ORT 1.20 the same race aborts the process, which is not listed.
  - {kind: run_error, match: enabled_ was false, when: {sessions.*.guard: [none, double_checked]}}
  # Starts and ends that collide, and runs that enter a window too early or too late.
  - {kind: protocol, when: {sessions.*.guard: none}}

search: {strategy: auto, budget: 25s}
