"""`--lift auto`: the lift and form that the target runs whole, and fastest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any

from onnx import ModelProto
from torch import Tensor, nn

from meteor2.export.capture import capture
from meteor2.export.fitting import Refused, fitted, refusal
from meteor2.export.placement import place_graph
from meteor2.export.prepared import Prepared
from meteor2.export.request import Request
from meteor2.geometry.rig import Rig
from meteor2.lifts import lift_names
from meteor2.model.config import DEFAULT_LIFT, load_config
from meteor2.model.network import Network, layout_for
from meteor2.spec.errors import CheckFailed, InputError, ToolchainError
from meteor2.spec.heads import IMAGE, STRIDE, kind_of
from meteor2.targets.evidence import latency_without_running, objection

# A lift that takes the compiler longer than this is left unranked.
_MOST_COMPILE_S = 300.0


@dataclass(frozen=True)
class Choice:
    """The lifts to try, best first, and why they stand in that order."""

    lifts: Sequence[str]
    why: str
    evidence: str | None = None
    """Of the latencies that ranked them, if any did."""
    estimates_ms: dict[str, float] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    """Each lift or form that does not fit, with the reason."""

    def to_dict(self, lift: str) -> dict[str, Any]:
        """For the report of the export that took `lift`."""
        why = self.why if lift == self.lifts[0] else "it is the first that fits"
        return {"reason": f"{lift}: {why}"} | {
            key: value for key, value in asdict(self).items() if key not in ("lifts", "why")
        }


def among_all(
    rig: Rig, input_size: Any, request: Request, progress: Callable[[str], None]
) -> Choice:
    """With no weights to keep, any lift will do, each at its own preset."""
    lifts, unfit = [], {}
    for lift in sorted(lift_names(), key=lambda name: name != DEFAULT_LIFT):
        config = load_config(rig, None, lift, input_size)
        try:
            layout_for(config, rig)
            lifts.append(lift)
        except InputError as error:
            unfit[lift] = str(error)
    if not lifts:
        raise InputError(unfit[DEFAULT_LIFT])
    profile = request.profile
    needs = "it needs the fewest kinds of operator" if DEFAULT_LIFT in lifts else "it fits the rig"
    unranked = f"{needs}, and no whole estimate ranks the lifts on this target"
    if profile.is_host:
        unranked = f"{needs}; `meteor2 compare --target {profile.name}` times every lift"
    if request.split or not request.toolchain.offer(profile.options, profile.is_host).estimates:
        return Choice(lifts, unranked, passed_over=unfit)

    estimates_ms, source = {}, ""
    for lift in lifts:
        progress(f"estimating the {lift} lift")
        try:
            if estimate := _estimate(_after_the_neck(rig, lift, input_size), request):
                estimates_ms[lift], source = estimate
        except Refused as error:
            unfit[lift] = error.reason
        # With no figure for the first choice, no other can be shown to beat it.
        if not estimates_ms and lift not in unfit:
            return Choice([each for each in lifts if each not in unfit], unranked, None, {}, unfit)
    lifts.sort(key=lambda lift: (lift in unfit, estimates_ms.get(lift, float("inf"))))
    times = ", ".join(
        f"{lift} {estimates_ms[lift]:.3g} ms" for lift in lifts if lift in estimates_ms
    )
    why = "it is the fastest of those that run whole. After the trunk and neck, which they share: "
    why += f"{times} (estimate: {source})"
    if silent := [lift for lift in lifts if lift not in estimates_ms and lift not in unfit]:
        why += f". There is no whole estimate for {' or '.join(silent)}"
    if not estimates_ms:
        return Choice(lifts, "no lift runs whole", passed_over=unfit)
    return Choice(lifts, why, "estimate", estimates_ms, unfit)


def first_that_fits(
    choice: Choice,
    prepare: Callable[[str], Prepared],
    request: Request,
    write: Callable[[Prepared, Request, dict[str, Any]], dict[str, Any]],
) -> dict[str, Any]:
    """Any lift in one graph comes before any that is split, since that leaves work to the host."""
    prepare, passed_over = cache(prepare), dict(choice.passed_over)
    last: Refused | None = None
    for lift, split in _forms(choice.lifts, request.split):
        name = f"{lift}, split" if split and not request.split else lift
        if name in passed_over or (name != lift and not prepare(lift).network.lift.splits):
            continue
        record = replace(choice, passed_over=passed_over).to_dict(lift)
        if name != lift:
            record["reason"] = f"{name}: the target does not take it in one graph"
        try:
            return write(prepare(lift), replace(request, split=split), record)
        except Refused as error:
            passed_over[name], last = error.reason, error
    if last and len(passed_over) == 1:
        raise last
    reasons = "; ".join(f"{name}: {reason}" for name, reason in passed_over.items())
    mend = str(last).removeprefix(last.reason) if last else ""
    details = (last.details if last else {}) | {"passed_over": passed_over}
    raise CheckFailed(f"no lift fits {request.profile.name}. {reasons}{mend}", details)


def _forms(lifts: Sequence[str], split: bool) -> Iterable[tuple[str, bool]]:
    return [(lift, form) for form in dict.fromkeys((split, True)) for lift in lifts]


def _estimate(model: ModelProto, request: Request) -> tuple[float, str] | None:
    """Milliseconds and their source, if the compiler costs every operator."""
    limit_s = min(request.profile.compile_limit_s, _MOST_COMPILE_S)
    profile = request.profile.model_copy(update={"compile_limit_s": limit_s})
    fit = fitted(model, profile, request.precision, split=False)
    if not fit.coverage.passed:
        raise refusal(fit.coverage, can_split=False)
    try:
        placement = place_graph(fit.whole, profile, request.precision)
    except ToolchainError:
        return None
    if placement is None or placement.unasked:
        return None
    if problem := objection(placement):
        raise Refused(f"{placement.compiler} {problem}")
    latency = latency_without_running(profile, request.precision, 0, [placement], split=False)
    return (latency.ms, latency.source) if latency and latency.ranks else None


class _NoTrunk(nn.Module):
    def forward(self, features: Tensor) -> list[Tensor]:
        return [features, features]


class _NoNeck(nn.Module):
    def forward(self, stages: list[Tensor]) -> Tensor:
        return stages[0]


def _after_the_neck(rig: Rig, lift: str, input_size: Any) -> ModelProto:
    """All that differs between lifts. It is a small part of the work, so it compiles quickly."""
    config = load_config(rig, None, lift, input_size)
    network = Network(config, layout_for(config, rig))
    network.register_module("trunk", _NoTrunk())
    network.register_module("neck", _NoNeck())
    shapes = {
        name: (1, config.neck_channels, *(-(-size // STRIDE) for size in shape[2:]))
        if kind_of(name) == IMAGE
        else shape
        for name, shape in network.input_shapes.items()
    }
    return capture(network, shapes, Network.forward)
