# A sequence that came out still pointed into the caller's input arrays, and did not keep them alive.
x-fault: {kinds: [wrong_output], fails: {ort: 1.20.1}, clean: {ort: 1.32.0}}
sessions:
  main: {model: builtin:sequence_erase, options: {intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 2}
