code: {file: subjects.py, setup: make_profiling, check: traces_are_whole, control: [ortstress.profiling]}
actors:
  caller: {steps: [{call: {function: predict, args: [1, 2]}}]}
  profiler: {steps: [{call: end}]}
