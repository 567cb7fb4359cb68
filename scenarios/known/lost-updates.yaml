# ScatterND adds to the same rows from several pool threads at once.
x-fault: {kinds: [wrong_output], fails: {}, clean: {set: [sessions.main.options.intra_op_num_threads=1]}, quick: true}
sessions:
  main:
    model: builtin:scatter_add
    options: {intra_op_num_threads: 2}
    dims: {updates: 400000}
    inputs: {indices: {low: 0, high: 4}, values: {value: 1}}
actors:
  caller: {steps: [run], repeat: 2}
