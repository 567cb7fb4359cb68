code: {file: subjects.py, setup: make_traced, check: nothing_is_left, control: [ortstress.profiling, ortstress.live]}
actors:
  caller: {steps: [{call: {function: predict, args: [1, 2]}}]}
  first: {steps: [{call: {function: close_window, args: [first]}}]}
