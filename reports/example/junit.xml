<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="end-inside-run" time="28.249" tests="1" failures="1" errors="0" skipped="0">
    <properties>
      <property name="verdict" value="fail" />
      <property name="gaps" value="0" />
      <property name="trials" value="7504" />
      <property name="coverage.trials_by_strategy.audit" value="26" />
      <property name="coverage.trials_by_strategy.random" value="4658" />
      <property name="coverage.trials_by_strategy.stress" value="1160" />
      <property name="coverage.trials_by_strategy.leak" value="2" />
      <property name="coverage.trials_by_strategy.hypothesis" value="1658" />
      <property name="coverage.distinct_paths" value="2151" />
      <property name="coverage.boundaries_seen" value="0" />
      <property name="coverage.boundaries_resolved" value="0" />
      <property name="coverage.trials_with_lapses" value="0" />
      <property name="coverage.distinct_inputs" value="4" />
      <property name="coverage.outputs_compared" value="1" />
      <property name="coverage.outputs" value="1" />
      <property name="coverage.nodes_run" value="4" />
      <property name="coverage.nodes" value="4" />
      <property name="coverage.pool_used" value="false" />
      <property name="coverage.shared_writes.seen" value="78" />
      <property name="coverage.shared_writes.raced" value="78" />
      <property name="coverage.shared_writes.unlocked" value="0" />
      <property name="coverage.shared_writes_by_library.onnxruntime_pybind11_state" value="{'seen': 78, 'raced': 78, 'unlocked': 0}" />
      <property name="search.complete" value="false" />
      <property name="search.schedules" value="6342" />
      <property name="search.preemptions" value="4" />
      <property name="search.assumes" value="[]" />
      <property name="search.reason" value="&quot;&quot;" />
      <property name="search.seconds_left" value="0.0" />
    </properties>
    <testcase classname="end-inside-run" name="run_error 1">
      <failure message="run failed: profiler.cc:27 onnxruntime::TimePoint onnxruntime::profiling::Profiler::Start() enabled_ was false." type="run_error">run failed: profiler.cc:27 onnxruntime::TimePoint onnxruntime::profiling::Profiler::Start() enabled_ was false.
in profiling::Profiler::Start
2 threads, 2 steps, 1 preemption
unspecified by ORT: ORT does not promise that end_profiling is safe beside runs; guard drain makes it so
It races a write to the heap, made under a lock: EndProfiling (guess), profiler.cc [onnxruntime_pybind11_state+0x154a0bf].
ortstress replay reports/example/cases/run_error-1</failure>
    </testcase>
    <system-out>Coverage: 4 distinct inputs, 1 of 1 output compared, 4 of 4 nodes run
Shared writes: 78 of 78 raced, none made with no lock held
Schedules: 6,342 trials took 2,151 distinct paths through the code
Memory: peak 35.2 MB, 35.2 MB when idle; kept 0 bytes a call, 0 bytes a new session
FAIL: 1 finding</system-out>
  </testsuite>
</testsuites>