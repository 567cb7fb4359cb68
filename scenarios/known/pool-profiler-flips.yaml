# A session's first profiled run turns its pool's profiler on in the middle of another run's parallel loop.
x-fault: {kinds: [run_error, crash, hang], fails: {}, clean: {set: [sessions.main.options.intra_op_num_threads=1]}, quick: true}
api: c
sessions:
  main: {model: builtin:matmul, options: {intra_op_num_threads: 2}, dims: {batch: 384}}
actors:
  callers: {threads: 2, steps: [run], repeat: 3}
  profiled: {steps: [{run: {profile: true}}]}
