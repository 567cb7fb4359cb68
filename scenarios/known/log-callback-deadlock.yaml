# A growing arena logs with its mutex held and wants the GIL. A thread that frees an output has them the other way round.
x-fault: {kinds: [hang], fails: {ort: 1.32.0}, clean: {ort: 1.32.0, set: [logging.level=warning]}, quick: true}
logging: {level: info, callback: true}
sessions:
  main: {model: builtin:matmul, options: {intra_op_num_threads: 1}, dims: {batch: [16, 1024]}}
actors:
  callers: {threads: 3, steps: [{run: {hold: false}}], repeat: 3}
