# A trace keeps its first 1,000,000 events. This takes about 3 GB of memory and 600 MB of disk.
x-fault: {kinds: [trace_incomplete], fails: {}, clean: {set: [actors.callers.repeat=100]}}
sessions:
  main: {model: builtin:chain, options: {enable_profiling: true, intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 1010}
search: {strategy: stress, trials: 1}
