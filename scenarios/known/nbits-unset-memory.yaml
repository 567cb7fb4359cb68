# fp16 MatMulNBits with weights that are inputs gave garbage, which changed with what had run before.
x-fault: {kinds: [wrong_output], fails: {ort: 1.20.1}, clean: {ort: 1.21.0}}
sessions:
  main: {model: builtin:matmul_nbits, options: {intra_op_num_threads: 1}}
actors:
  callers: {threads: 2, steps: [run], repeat: 2}
