# Runs race on QNN while it profiles them, at each level. Its profile must hold every run once, with no torn record.
# It needs the extra qnn. Without an accelerator, QNN's simulator runs it.
name: qnn-profiling

sessions:
  main:
    model: builtin:mlp
    provider: qnn
    options: {intra_op_num_threads: 1}

actors:
  callers: {threads: 2, steps: [run], repeat: 2}

matrix:
  sessions.main.provider_options.profiling_level: [basic, detailed]

search: {budget: 60s}
