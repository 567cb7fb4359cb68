# end_profiling while other threads run: a span's destructor throws, and the process aborts.
x-fault: {kinds: [crash], fails: {ort: 1.20.1}, clean: {ort: 1.20.1, set: [sessions.main.guard=drain]}, quick: true}
sessions:
  main: {model: builtin:mlp, options: {enable_profiling: true, intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 3}
  profiler: {steps: [end_profiling]}
