name: end-inside-run
sessions:
  main:
    model: session-0/model.onnx
    options: {enable_profiling: true, intra_op_num_threads: 1}
actors:
  callers:
    steps: [run]
    threads: 2
    repeat: 3
  profiler:
    steps: [end_profiling]
search: {budget: 30.0}
