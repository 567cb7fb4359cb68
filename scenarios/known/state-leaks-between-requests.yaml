# fp16 SkipLayerNormalization kept one request's skip input for the next.
x-fault: {kinds: [wrong_output], fails: {ort: 1.20.0}, clean: {ort: 1.20.1}}
sessions:
  main: {model: builtin:skip_layer_norm, options: {intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 2}
