<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="end-inside-run" time="3.978" tests="1" failures="1" errors="0" skipped="0">
    <testcase classname="end-inside-run" name="run_error 1">
      <failure message="run failed: profiler.cc:27 onnxruntime::TimePoint onnxruntime::profiling::Profiler::Start() enabled_ was false." type="run_error">run failed: profiler.cc:27 onnxruntime::TimePoint onnxruntime::profiling::Profiler::Start() enabled_ was false.
2 threads, 2 steps, 1 preemption
unspecified by ORT: ORT does not promise that end_profiling is safe beside runs; guard drain makes it so
ortstress replay reports/example/cases/run_error-1
</failure>
    </testcase>
  </testsuite>
</testsuites>