"""A load stays within the limits that its scenario sets."""

from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, Symptom


def check_thresholds(evidence: Evidence) -> Iterator[Symptom]:
    if evidence.load is None:
        return
    limits, latency_ms = evidence.load.limits, evidence.load.latency_ms
    throughput, growth_mb = evidence.load.throughput, evidence.load.memory_growth_mb
    by_name = {
        "p50": limits.p50,
        "p95": limits.p95,
        "p99": limits.p99,
        "p99.9": limits.p999,
        "max": limits.max,
    }
    for name, seconds in by_name.items():
        if seconds is not None and latency_ms[name] > seconds * 1000:
            message = f"{name} latency was {latency_ms[name]:.3f} ms, over the limit of {seconds * 1000:g} ms"
            yield Symptom("threshold", name, message)
    if limits.min_throughput is not None and throughput < limits.min_throughput:
        message = f"throughput was {throughput:,.1f} runs/s, under the least of {limits.min_throughput:g}"
        yield Symptom("threshold", "throughput", message)
    if limits.max_memory_growth_mb is not None and growth_mb is not None and growth_mb > limits.max_memory_growth_mb:
        message = f"memory grew {growth_mb:.1f} MB after warm-up, over the limit of {limits.max_memory_growth_mb:g} MB"
        yield Symptom("threshold", "memory", message)
