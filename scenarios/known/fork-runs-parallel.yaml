# A forked child hands a branch of an ORT_PARALLEL run to a pool that it does not have.
x-fault: {kinds: [hang, crash], fails: {}, clean: {set: [sessions.main.options.execution_mode=ORT_SEQUENTIAL]}}
sessions:
  main:
    model: builtin:branching
    options: {execution_mode: ORT_PARALLEL, inter_op_num_threads: 2, intra_op_num_threads: 1}
actors:
  parent: {steps: [run, {fork: run}]}
