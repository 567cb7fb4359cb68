# Destroying a session joins its pool with the GIL held, while the pool wants the GIL for a callback.
x-fault: {kinds: [hang], fails: {ort: 1.29.0}, clean: {ort: 1.30.0}}
sessions:
  main: {model: builtin:matmul, options: {intra_op_num_threads: 2}, dims: {batch: 384}}
actors:
  caller: {steps: [{run_async: {keep: [inputs, options]}}, drop_session]}
