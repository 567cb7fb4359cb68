"""What a comparison found, as data for report.json and as sentences."""

from collections.abc import Iterator

from msgspec import Struct

from ortstress.campaign.compare.costs import Ratio
from ortstress.campaign.compare.outputs import OutputDifference

_MEASURES = {"p50_ms": ("Median latency", "ms"), "memory_mb": ("Memory", "MB")}


class Comparison(Struct):
    """Findings are told as "kind: message"."""

    old: str = ""
    new: str = ""
    came: list[str] = []
    went: list[str] = []
    stayed: list[str] = []
    outputs: list[OutputDifference] = []
    costs: list[Ratio] = []

    def sentences(self) -> Iterator[str]:
        """The findings that came are the report's own."""
        counts = f"{len(self.came)} came, {len(self.went)} went and {len(self.stayed)} stayed"
        yield f"From ONNX Runtime {self.old} to {self.new}, of the searches' findings {counts}."
        for finding in self.went:
            yield f"Gone in {self.new}: {finding}"
        for finding in self.stayed:
            yield f"In both releases: {finding}"
        agreeing = [each for each in self.outputs if not each.beyond_tolerance]
        if agreeing:
            sentence = f"Outputs within tolerance: {len(agreeing)} of {len(self.outputs)}"
            measured = [each for each in agreeing if each.largest is not None]
            furthest = max(measured, key=lambda each: each.largest or 0, default=None)
            if furthest is None:
                yield f"{sentence}."
            elif furthest.largest:
                yield f"{sentence}. The largest difference is {furthest.largest:.2g}, in '{furthest.output}'."
            else:
                yield f"{sentence}, with equal values."
        for cost in self.costs:
            name, unit = _MEASURES[cost.measure]
            where = f" ({cost.variant})" if cost.variant else ""
            ratio = f"{cost.ratio:.2f} times that of {self.old} (95% interval {cost.low:.2f} to {cost.high:.2f})"
            yield f"{name}{where}: {ratio}, {cost.old:.3g} to {cost.new:.3g} {unit}."
