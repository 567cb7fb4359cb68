# run_async read its RunOptions after the caller had dropped them.
x-fault: {kinds: [run_error], fails: {ort: 1.29.0}, clean: {ort: 1.30.0}}
sessions:
  main: {model: builtin:matmul, options: {intra_op_num_threads: 2}, dims: {batch: 32}}
actors:
  caller: {steps: [{run_async: {keep: [inputs]}}], repeat: 8}
