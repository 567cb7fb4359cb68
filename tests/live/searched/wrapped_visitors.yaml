code: {file: subjects.py, setup: make_wrapped, check: nothing_is_left, control: [ortstress.profiling, ortstress.live]}
actors:
  caller: {steps: [{call: {function: predict, args: [1, 2]}}], repeat: 2}
  binder: {steps: [{call: {function: predict_bound, args: [3]}}]}
  first: {steps: [{call: {function: take_window, args: [first]}}]}
  second: {steps: [{call: {function: record, args: [second]}}, {call: {function: vanish, args: [second]}}]}
