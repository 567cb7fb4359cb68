# Four lanes, each with a thread, a CUDA stream and a session of its own, replay captured graphs
# while profiling windows open and end. Needs an NVIDIA GPU and the extra cuda12 or cuda13.
name: cuda-graphs
sessions:
  lane:
    model: builtin:mlp
    provider: cuda
    guard: drain
    options: {enable_profiling: true, intra_op_num_threads: 1}
    dims: {batch: [1, 8]}   # a graph for each shape
actors:
  lanes: {threads: 4, steps: [replay, replay, replay, {replay: {captured: false}}], repeat: 25}
  profiler: {steps: [{sleep: 2ms}, end_profiling, start_profiling, {sleep: 2ms}, end_profiling]}
search: {strategy: stress, budget: 20s}
