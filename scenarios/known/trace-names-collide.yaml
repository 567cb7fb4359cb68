# Sessions with one prefix, made in the same millisecond (second, before 1.25), write to one file.
x-fault: {kinds: [trace_lost], fails: {}, clean: {set: [sessions.second.options.profile_file_prefix=other]}, quick: true}
sessions:
  first: &session
    model: builtin:identity
    options: {enable_profiling: true, profile_file_prefix: service, intra_op_num_threads: 1}
  second: *session
actors:
  callers: {session: [first, second], threads: 2, steps: [run]}
