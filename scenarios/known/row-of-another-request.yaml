# ReverseSequence skipped a sequence of length 0, whose row then held an earlier request's values.
x-fault: {kinds: [wrong_output], fails: {ort: 1.20.1}, clean: {ort: 1.32.0}}
sessions:
  main: {model: builtin:reverse_sequence, options: {intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 2}
