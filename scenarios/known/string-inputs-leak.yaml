# Every string in an object array kept a reference that nobody released.
x-fault: {kinds: [leak], fails: {ort: 1.20.1}, clean: {ort: 1.21.0}}
sessions:
  main: {model: builtin:strings, options: {intra_op_num_threads: 1}, dims: {batch: 1000}}
actors:
  callers: {threads: 2, steps: [run]}
