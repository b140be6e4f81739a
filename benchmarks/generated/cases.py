"""The graphs for one profile.

The rules are only ever asked for their verdict: each knob of each operator is turned until that
verdict changes, and the graphs on both sides are kept. So every kind of rule is straddled, and a
limit that the rules lack shows in the far values that they pass.
"""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from typing import Any

from benchmarks.generated.operators import TEMPLATES
from benchmarks.generated.sketch import OPSET, Knob, Sketch, Unfit, need
from meteor2.targets.graph import Graph
from meteor2.targets.profile import Rules
from meteor2.targets.rules import findings

LIMIT, PROBE, PAIR, UNLISTED, MIX = "limit", "probe", "two knobs", "unlisted", "mix"
_SHARES = {LIMIT: 0.4, UNLISTED: 0.05, MIX: 0.15, PAIR: 0.15, PROBE: 0.25}
# Most of a network is these, so they are drawn more often.
_COMMON = ("Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool", "Add", "Concat")
_FAR = (300, 5000, 20000, 70000)
_SETTLE_ALONE = ("type", "dynamic batch", "opset")
_ATTEMPTS = 50


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    build: Callable[[], Graph] = field(repr=False)
    """Makes the graph, the same each time."""


def generate(
    rules: Rules,
    count: int | None,
    seed: int = 0,
    only: Collection[str] = (),
    precision: str | None = None,
) -> list[Case]:
    """`count` cases, drawn by the seed. With None: every limit and probe, and no random graph."""
    draw = random.Random(seed)
    operators = [op for op in TEMPLATES if not only or op in only]
    listed = [op for op in operators if op in rules.operators]
    limits: list[tuple[Any, list[Case]]] = []
    pools: dict[str, list[Case]] = {kind: [] for kind in _SHARES}
    pools[UNLISTED] = [_case(UNLISTED, op, {}) for op in operators if op not in listed]
    for op in listed:
        found, probes = _swept(op, rules, precision)
        limits += found
        pools[PROBE] += probes
    draw.shuffle(limits)
    # Each distinct limit gets one pair of graphs before any gets a second.
    seen, turns = Counter[Any](), []
    for limit, _ in limits:
        seen[limit] += 1
        turns.append(seen[limit])
    in_turn = sorted(zip(turns, limits, strict=True), key=lambda each: each[0])
    pools[LIMIT] = [case for _, (_, sides) in in_turn for case in sides]
    if count is None:
        return list(_distinct(case for pool in pools.values() for case in pool))

    often = listed + [op for op in _COMMON if op in listed] * (1 + len(listed) // 20)
    for kind in (UNLISTED, PROBE):
        draw.shuffle(pools[kind])
    for kind, make in ((PAIR, _pair), (MIX, _mix)):
        seeds = [draw.getrandbits(32) for _ in range(_quota(kind, count))]
        pools[kind] = [make(often, each) for each in seeds if listed]
    first = [case for kind, pool in pools.items() for case in pool[: _quota(kind, count)]]
    return list(_distinct([*first, *pools[PROBE], *pools[LIMIT]]))[:count]


def _quota(kind: str, count: int) -> int:
    """Even, so that no limit loses one of its sides."""
    return 2 * max(round(_SHARES[kind] * count / 2), 1)


def _distinct(cases: Iterable[Case]) -> Iterator[Case]:
    seen: set[str] = set()
    for case in cases:
        if case.name not in seen:
            seen.add(case.name)
            yield case


def _sketched(op: str, settings: dict[str, Any]) -> Sketch:
    """One operator, with its usual knobs but for `settings`."""
    s = Sketch(lambda knob: settings.get(knob.name, knob.values[0]))
    s.dtype = s.choice("type", "float32", "int32", "int64")
    s.opset = s.number("opset", OPSET, 7, 23) if op in ("Conv", "Relu") else OPSET
    rank = s.choice("rank", *((2, 1) if op == "Gemm" else (4, 1, 2, 3, 5, 6)))
    batch, channels = s.number("batch", 1, 2, 9, 40), s.number("channels", 8, 1, 3, 16, *_FAR)
    rows, columns = s.number("rows", 6, 1, 40, *_FAR), s.number("columns", 10, 1, 40, *_FAR)
    # Beside a long axis the others shrink, to keep the graph small.
    if max(channels, rows, columns) > _FAR[0]:
        channels, rows, columns = (n if n > 10 else 4 for n in (channels, rows, columns))
    planes = (*[4] * (rank - 4), rows, columns)[max(4 - rank, 0) :]
    shape = (channels,) if rank == 1 else (batch, channels, *planes)
    x = s.input(shape)
    if s.choice("dynamic batch", False, True):
        s.inputs[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    if s.choice("after a Conv", False, True):
        need(rank == 4)
        x = s.add("Conv", x, s.weights(channels, channels, 1, 1))
    TEMPLATES[op](s, op, x, shape)
    return s


def _case(kind: str, op: str, settings: dict[str, Any]) -> Case:
    name = ", ".join([op, *(f"{knob} {value}" for knob, value in settings.items())])
    return Case(name, kind, lambda: _sketched(op, settings).graph())


def _swept(
    op: str, rules: Rules, precision: str | None
) -> tuple[list[tuple[Any, list[Case]]], list[Case]]:
    """The two sides of each limit that one knob can cross, and the other values of the knobs."""

    @cache
    def broken(knob: str, value: Any) -> frozenset[tuple[str, str]] | None:
        try:
            found = findings(_sketched(op, {knob: value}).graph(), rules, precision)
        except Unfit:
            return None
        return frozenset((each.rule, each.wanted) for each in found)

    limits, probes = [], []
    for knob in _sketched(op, {}).knobs.values():
        verdict = partial(broken, knob.name)

        def case(kind: str, value: Any, knob: Knob = knob) -> Case:
            return _case(kind, op, {} if value == knob.values[0] else {knob.name: value})

        values = [value for value in dict.fromkeys(knob.values) if verdict(value) is not None]
        steps = pairwise(sorted(values)) if knob.is_number else ((values[0], v) for v in values)
        for low, high in steps:
            if bool(verdict(low)) == bool(verdict(high)):
                continue
            while (
                knob.is_number and high - low > 1 and verdict(mid := (low + high) // 2) is not None
            ):
                low, high = (mid, high) if bool(verdict(mid)) == bool(verdict(low)) else (low, mid)
            limit = knob.name, verdict(low) or verdict(high)
            limits.append((limit, [case(LIMIT, low), case(LIMIT, high)]))
        probes += [case(PROBE, value) for value in values if not verdict(value)]
    return limits, probes


def _pair(operators: list[str], seed: int) -> Case:
    """Limits often hold only together: a large kernel with padding, or groups with a batch."""
    draw = random.Random(seed)
    while True:
        op = draw.choice(operators)
        knobs = [k for k in _sketched(op, {}).knobs.values() if k.name not in _SETTLE_ALONE]
        turned = {knob.name: draw.choice(knob.values[1:]) for knob in draw.sample(knobs, 2)}
        try:
            (case := _case(PAIR, op, turned)).build()
        except Unfit:
            continue
        return case


def _mix(operators: list[str], seed: int) -> Case:
    """A chain of a few operators at everyday sizes, some with a skip connection."""
    draw = random.Random(seed)

    def choose(knob: Knob) -> Any:
        mild = [value for value in knob.values if not knob.is_number or value < 6]
        return draw.choice(mild) if mild and draw.random() < 0.15 else knob.values[0]

    s = Sketch(choose)
    shape: Any = (1, draw.choice((3, 8, 16, 20)), draw.randint(8, 24), draw.randint(8, 24))
    x, length = s.input(shape), draw.randint(2, 6)
    for _ in range(_ATTEMPTS):
        op, trial = draw.choice(operators), s.copy()
        try:
            # With nodes before it, a template cannot enlarge the input that sketches share.
            x_now = x if trial.nodes else trial.add("Conv", x, trial.weights(*shape[1:2] * 2, 1, 1))
            y = TEMPLATES[op](trial, op, x_now, shape)
            graph = trial.graph()
            after = graph.shape(y)
            need(after and None not in after and graph.dtype(y) == "float32")
            need(trial.opset == OPSET)
        except Unfit:
            continue
        if after == shape and "Add" in operators and draw.random() < 0.3:
            y = trial.add("Add", y, x_now)
        s, x, shape = trial, y, after
        if len(s.nodes) > length:
            break
    if not s.nodes:
        s.add("Conv", x, s.weights(4, shape[1], 1, 1))
    return Case(f"mix {seed}: {' '.join(node.op_type for node in s.nodes)}", MIX, s.graph)
