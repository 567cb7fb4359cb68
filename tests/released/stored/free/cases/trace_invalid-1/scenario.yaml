name: unescaped-node-name
sessions:
  main:
    model: session-0/model.onnx
    options: {enable_profiling: true, intra_op_num_threads: 1}
actors:
  callers:
    steps: [run]
    threads: 2
    repeat: 2
search: {strategy: stress}
