# A forked child has the pool's threads only on paper, and joins them when it drops the session.
x-fault: {kinds: [crash, hang], fails: {}, clean: {set: [sessions.main.options.intra_op_num_threads=1]}}
sessions:
  main: {model: builtin:mlp, options: {intra_op_num_threads: 2}}
actors:
  parent: {steps: [run, {fork: drop_session}]}
