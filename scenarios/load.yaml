# Four threads flat out, with rotating profiling windows. Try `ortstress attach` on it meanwhile.
name: load
sessions:
  main: {model: builtin:conv, guard: drain, options: {intra_op_num_threads: 1}, dims: {batch: [1, 8]}}
actors:
  callers: {threads: 4, steps: [run]}
load:
  duration: 20s
  window: 2s
  thresholds: {p99: 1s}
profiling: {enabled: true, sampling_rate: 0.1}
