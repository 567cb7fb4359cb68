code: {file: subjects.py, setup: make_profiled, check: traces_are_whole, control: [ortstress.profiling]}
actors:
  caller: {steps: [{call: {function: predict, args: [1, 2]}}], repeat: 2}
  binder: {steps: [{call: {function: predict_bound, args: [3]}}]}
  profiler: {steps: [{call: start}, {call: end}]}
  admin: {steps: [{call: set_providers}, {call: end}]}
