# The caller's mistake: an IOBinding is for one thread at a time.
x-fault: {kinds: [crash], fails: {}, clean: {set: ["actors.callers.steps=[run_iobinding]"]}, quick: true}
sessions:
  main: {model: builtin:mlp, options: {intra_op_num_threads: 1}}
actors:
  callers: {threads: 4, steps: [{run_iobinding: shared}], repeat: 20}
