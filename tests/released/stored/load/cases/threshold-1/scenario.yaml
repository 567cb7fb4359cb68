name: load
sessions:
  main:
    model: session-0/model.onnx
    options: {intra_op_num_threads: 1}
actors:
  callers:
    steps: [run]
    threads: 2
load:
  duration: 0.5
  window: 0.2
  thresholds: {min_throughput: 1000000000000.0}
