# An asyncio service that gives one client another's answer, once a request in its batch is cancelled.
# It fails. With `--set code.app=Fixed` it passes.
code: {file: batching_service.py, app: Faulty}
actors:
  first: {steps: [{request: 'POST /twice {"x": 1}'}]}
  second: {steps: [{request: 'POST /twice {"x": 5}'}]}
search: {budget: 10s, stop_at: [wrong_output]}
