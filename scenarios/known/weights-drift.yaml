# In training mode, BatchNormalization writes its statistics over weights that the optimizer has merged.
x-fault: {kinds: [wrong_output], fails: {}, clean: {set: [sessions.main.options.graph_optimization_level=ORT_DISABLE_ALL]}}
sessions:
  main: {model: builtin:batch_norm, options: {intra_op_num_threads: 1}}
actors:
  caller: {steps: [run], repeat: 2}
