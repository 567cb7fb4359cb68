# The same race from ORT 1.21 on: a few instructions lie between a check of the profiler's flag and its use.
x-fault: {kinds: [run_error], fails: {}, clean: {set: [sessions.main.guard=drain]}, quick: true}
sessions:
  main: {model: builtin:mlp, options: {enable_profiling: true, intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 3}
  profiler: {steps: [end_profiling]}
