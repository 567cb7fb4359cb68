# The same collision between runs that each ask for their own profile.
x-fault: {kinds: [trace_lost], fails: {}, clean: {set: ["actors.callers.steps=[{run: {profile: true}}]"]}, quick: true}
api: c
sessions:
  main: {model: builtin:mlp, options: {intra_op_num_threads: 1}}
actors:
  callers: {threads: 3, steps: [{run: {profile: true, prefix: request}}], repeat: 3}
