# Four lanes replay captured WebGPU graphs while end_profiling races them. It works on a software
# Vulkan driver too: see docs/load.md. Needs the extra webgpu.
name: webgpu-graphs
sessions:
  lane:
    model: builtin:mlp
    provider: webgpu
    guard: drain
    options: {enable_profiling: true, intra_op_num_threads: 1, enable_mem_pattern: false}
    dims: {batch: [1, 8]}   # a graph for each shape
    tolerance: {rtol: 0, atol: 0}
actors:
  lanes: {threads: 4, steps: [replay, replay, replay, {replay: {captured: false}}], repeat: 5}
  profiler: {steps: [{sleep: 10ms}, end_profiling]}
matrix:
  sessions.lane.graph.device_lock: [true, false]
known:
  # Without one lock around the device, sessions on different threads corrupt the provider's state.
  # Mostly it segfaults; sometimes a lane gets another's answer first.
  - {kind: crash, when: &unlocked {sessions.lane.graph.device_lock: false}}
  - {kind: wrong_output, when: *unlocked}
  - {kind: run_error, when: *unlocked}
  - {kind: hang, when: *unlocked}
search: {strategy: stress, budget: 20s}
