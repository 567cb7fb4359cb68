# Before 1.31, a quote or a backslash in a node's name goes into the trace as it is.
x-fault: {kinds: [trace_invalid], fails: {ort: 1.20.1}, clean: {ort: 1.32.0}, quick: true}
sessions:
  main: {model: builtin:quoted_name, options: {enable_profiling: true, intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 2}
