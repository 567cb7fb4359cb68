"""A script. It reads a pickled job, and writes whether one request always got the same answer, and that answer."""

import os
import pickle
import sys
import time

_LEAST_RUNS, _MOST_RUNS = 3, 1000
_SECONDS = 0.5


def main() -> None:
    # An operator may print.
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import onnxruntime

    model, libraries, config, providers, output_names, feed = pickle.load(sys.stdin.buffer)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    for library in libraries:
        options.register_custom_ops_library(library)
    session = onnxruntime.InferenceSession(model, options, providers)
    answer, deadline = session.run(output_names, feed), time.monotonic() + _SECONDS
    first, is_steady, runs = pickle.dumps(answer), True, 1
    while is_steady and runs < _MOST_RUNS and (runs < _LEAST_RUNS or time.monotonic() < deadline):
        is_steady, runs = pickle.dumps(session.run(output_names, feed)) == first, runs + 1
    with reply:
        pickle.dump((is_steady, answer), reply)


if __name__ == "__main__":
    main()
