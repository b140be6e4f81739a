"""How far a verdict has been shown: for operator support, and for latency."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from meteor2.targets.profile import Profile
from meteor2.targets.toolchains import Placement

LEVELS = ("rules", "compiled", "ran")
"""Of operator support, weakest first."""


@dataclass(frozen=True)
class Latency:
    evidence: str
    """`bound` (it takes at least this long), `estimate` or `measured`."""
    ms: float
    source: str

    def __str__(self) -> str:
        amount = f"at least {self.ms:.3g}" if self.evidence == "bound" else f"{self.ms:.4g}"
        return f"{amount} ms ({self.evidence}: {self.source})"

    @property
    def ranks(self) -> bool:
        """Whether it can be compared with another, or pass a budget."""
        return self.evidence != "bound"


def measured(timed: dict[str, Any]) -> Latency:
    """From what `runtime.timing` gives."""
    threads = timed["threads"]
    where = f"the median, with {threads} thread{'s' * (threads > 1)} on {timed['machine']}"
    return Latency("measured", float(timed["inference_ms"]["median"]), where)


def compiler_of(placements: Sequence[Placement]) -> str | None:
    if not placements:
        return None
    return placements[0].compiler + (", a proxy" if placements[0].proxy else "")


def objection(placement: Placement) -> str | None:
    """Why this is no whole placement on the accelerator, if it is not."""
    if placement.refusal:
        return f"refuses the graph: {placement.refusal}"
    if not placement.fallbacks:
        return None
    node, reason = next(iter(placement.fallbacks.items()))
    return f"leaves {len(placement.fallbacks)} of the nodes to the CPU, first {node}: {reason}"


def latency_without_running(
    profile: Profile, precision: str, macs: int, placements: Sequence[Placement], split: bool
) -> Latency | None:
    """The compiler's estimate if it is a whole one, or else the higher of two bounds."""
    bounds = []
    rates: dict[Any, float] = profile.peak.tops if profile.peak else {}
    # No precision is faster than int8, so its rate bounds them all.
    if macs and (tops := rates.get(precision, rates.get("int8"))):
        source = f"{macs / 1e9:.3g} GMAC at the peak of {tops:g} TOPS"
        bounds.append(Latency("bound", 2 * macs / (tops * 1e9), source))
    costed = [p for p in placements if p.estimate_ms is not None and not (p.proxy or p.refusal)]
    if costed:
        ms, compiler = sum(p.estimate_ms or 0 for p in costed), costed[0].compiler
        assumes = f", assuming {costed[0].assumes}" if costed[0].assumes else ""
        uncosted = sum(each.uncosted for each in costed)
        gaps = [f"{uncosted} operators"] * bool(uncosted) + ["the lift"] * split
        gaps += ["what falls to the CPU"] * any(each.fallbacks for each in costed)
        gaps += ["a graph"] * (len(costed) < len(placements))
        if not gaps:
            return Latency("estimate", ms, compiler + assumes)
        source = f"{compiler}{assumes}, leaving out {' and '.join(gaps)}"
        bounds.append(Latency("bound", ms, source))
    return max(bounds, key=lambda each: each.ms, default=None)
