"""Choose a mode, hold it to the rules, and give the path to follow."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from meteor2.geometry.layout import Layout
from meteor2.runtime.box_decode import MAX_BOXES
from meteor2.runtime.decode import usable_speed
from meteor2.runtime.guardrail.collision import Tracks
from meteor2.runtime.guardrail.course import Course, as_complex, feasibility
from meteor2.runtime.guardrail.ground import Ground, cells_at, seen_ground
from meteor2.runtime.guardrail.statics import check_occupancy, every_box
from meteor2.runtime.guardrail.stop import blind_stop, stop_in_lane
from meteor2.runtime.guardrail.vehicle import Vehicle
from meteor2.runtime.perception import Perception, Plan, Raster
from meteor2.runtime.verdict import RULES, Outcome, Status, Verdict
from meteor2.spec.classes import COMMANDS
from meteor2.spec.errors import choose
from meteor2.spec.heads import MAX_SPEED_MPS, TIMES_S

MIN_CONFIDENCE = 0.15
"""With no command, a mode below this is never driven, however clear its way."""
_FARTHEST_M = 1000.0
_ALONG = np.linspace(0, len(TIMES_S), 61)
# A path's six points, times this: ten points on each leg.
_DENSE = np.maximum(1 - np.abs(_ALONG - np.arange(1, len(TIMES_S) + 1)[:, None]), 0)

Check = Callable[[Course], Outcome]


class Guardrail:
    """It keeps no state. `layout` tells which ground the cameras see; with none, all of it is."""

    def __init__(
        self, vehicle: Vehicle | None = None, layout: Layout | None = None, trained: bool = True
    ) -> None:
        self.vehicle, self.trained = vehicle or Vehicle(), trained
        self._seen = seen_ground(layout) if layout else None
        self._cameras = layout.rig.cameras if layout else ()

    def __call__(
        self,
        perception: Perception,
        speed_mps: float | None,
        command: str | None = None,
        faults: Sequence[Outcome] = (),
        curvature: float = 0.0,
    ) -> Verdict:
        """`faults` are what is known to be wrong with the inputs.

        `curvature`, in 1/m to the left, is what the car steers now. A stop holds it when the
        outputs cannot be trusted.
        """
        commanded = COMMANDS.index(choose("command", command, COMMANDS)) if command else None
        plan, speed_mps = perception.plan, usable_speed(speed_mps)
        tracks = Tracks(every_box(perception), self.vehicle)
        ground = Ground(perception.lanes, self._seen, self.vehicle) if perception.lanes else None
        inputs = _worst([*faults, *self._input_faults(perception, tracks, speed_mps)])
        if inputs.status == "veto" or plan is None or speed_mps is None:
            rules = {"inputs": inputs} | dict.fromkeys(RULES, Outcome("unchecked"))
            stop_m = None
            if inputs.status == "veto" and speed_mps is not None:
                stop_m = blind_stop(speed_mps, curvature, self.vehicle)
            return Verdict(inputs.status, (inputs.reason,), rules, None, stop_m)

        checks = self._checks(perception, speed_mps, tracks, ground)
        mode, *others = _ranked(plan, perception.risk) if commanded is None else [commanded]
        course = Course(plan.paths_m[mode], self.vehicle)
        rules = {name: check(course) for name, check in checks.items()}
        broken = [name for name, outcome in rules.items() if outcome.status == "veto"]
        # Untrained weights' boxes and lanes are noise, which can neither clear a plan nor fault it.
        vetoed = self.trained and bool(broken)
        # What stopped one mode is the likeliest to stop the next, so it is tried first.
        checks = {name: checks[name] for name in (*broken, *RULES)}
        for other in others if vetoed else ():
            if found := _unless_vetoed(checks, Course(plan.paths_m[other], self.vehicle)):
                mode, rules, vetoed = other, found, False
                break
        rules = {"inputs": inputs} | {name: rules[name] for name in RULES}
        gravest: tuple[Status, ...] = ("veto", "unchecked") if vetoed else ("unchecked",)
        reasons = [o.reason for status in gravest for o in rules.values() if o.status == status]
        reasons = list(dict.fromkeys(reasons))
        if not vetoed:
            status: Status = "unchecked" if reasons else "pass"
            return Verdict(status, tuple(reasons), rules, mode, plan.paths_m[mode])
        within_m = {n: math.inf if o.distance_m is None else o.distance_m for n, o in rules.items()}
        guide = course if rules["feasibility"].status == "pass" else None
        room_m, road_m = min(within_m["collision"], within_m["light"]), within_m["drivable"]
        stop_m = stop_in_lane(
            speed_mps, room_m, road_m, guide, ground, checks["collision"], self.vehicle
        )
        return Verdict("veto", tuple(reasons), rules, mode, stop_m)

    def _input_faults(
        self, perception: Perception, tracks: Tracks, speed_mps: float | None
    ) -> Iterator[Outcome]:
        plan = perception.plan
        if plan and not (
            np.abs(plan.paths_m).max() < _FARTHEST_M and np.isfinite(plan.scores).all()
        ):
            yield Outcome("veto", "the plan holds a NaN, or a point over 1 km away")
        if not tracks.finite:
            yield Outcome("veto", "a box holds a NaN or an infinity")
        if not math.isfinite(perception.light_score):
            yield Outcome("veto", "the light's score is a NaN or an infinity")
        if not self.trained:
            yield Outcome("unchecked", "the weights are untrained")
        if off := [c.name for c in self._cameras if not self.vehicle.carries(*c.position_m[:2])]:
            yield Outcome("unchecked", f"camera '{off[0]}' is off the vehicle; give its real size")
        if speed_mps is None:
            yield Outcome("unchecked", f"no speed from 0 to {MAX_SPEED_MPS:g} m/s")
        elif plan is None:
            yield Outcome("unchecked", "no plan")

    def _checks(
        self, perception: Perception, speed_mps: float, tracks: Tracks, ground: Ground | None
    ) -> dict[str, Check]:
        light, score = perception.light, perception.light_score

        def lacking(what: str) -> Check:
            return lambda course: Outcome("unchecked", f"the model gives no {what}")

        def collision(course: Course) -> Outcome:
            found = [tracks.check(course, speed_mps)]
            if perception.occupancy:
                found.append(check_occupancy(perception.occupancy, course, speed_mps, self.vehicle))
            if vetoes := [outcome for outcome in found if outcome.status == "veto"]:
                return min(vetoes, key=lambda outcome: outcome.distance_m or 0.0)
            if perception.boxes is None:
                return lacking("boxes")(course)
            if max(len(perception.boxes), len(perception.obstacles or ())) >= MAX_BOXES:
                return Outcome("unchecked", f"only the best {MAX_BOXES} boxes are kept")
            return found[0]

        return {
            "collision": collision,
            "light": partial(ground.light, speed_mps=speed_mps, colour=light, score=score)
            if ground and light
            else lacking("lanes" if light else "traffic light"),
            "feasibility": partial(feasibility, speed_mps=speed_mps, vehicle=self.vehicle),
            "drivable": ground.drivable if ground else lacking("lanes"),
        }


def _ranked(plan: Plan, risk: Raster | None) -> list[int]:
    """The modes worth driving, by their confidence times one less the peak risk on their way."""
    scores = plan.scores.tolist()
    modes = [mode for mode, score in enumerate(scores) if score >= min(MIN_CONFIDENCE, max(scores))]
    peaks = [0.0] * len(scores)
    if risk and len(modes) > 1:
        index, inside = cells_at(risk.grid, as_complex(plan.paths_m) @ _DENSE)
        peaks = np.fmax(risk.take(index) * inside, 0).max(axis=1).tolist()
    return sorted(modes, key=lambda mode: (scores[mode] * (peaks[mode] - 1), -scores[mode]))


def _unless_vetoed(checks: dict[str, Check], course: Course) -> dict[str, Outcome] | None:
    rules = {}
    for name, check in checks.items():
        rules[name] = check(course)
        if rules[name].status == "veto":
            return None
    return rules


def _worst(outcomes: Sequence[Outcome]) -> Outcome:
    """The gravest status among them, with each of its reasons."""
    status: Status
    for status in ("veto", "unchecked"):
        if reasons := [outcome.reason for outcome in outcomes if outcome.status == status]:
            return Outcome(status, "; ".join(reasons))
    return Outcome("pass")
