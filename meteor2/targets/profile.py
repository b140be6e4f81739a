"""A target's profile: its toolchain, its precisions and its operator rules."""

import difflib
import hashlib
import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import onnx
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictStr, model_validator

from meteor2.data.files import read_text
from meteor2.data.toml_file import Table, locate, shipped, validate
from meteor2.spec.errors import InputError, choose
from meteor2.targets.expressions import FACTS, formula
from meteor2.targets.inheritance import PROFILES, read_profile
from meteor2.targets.toolchains import checked_options, toolchain_named

PRECISIONS = ("fp32", "fp16", "int8")
_AnyCase = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)
Precision = Annotated[Literal["fp32", "fp16", "int8"], _AnyCase]
Number = Annotated[float, Field(strict=True)]
Whole = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Count = Annotated[int, Field(strict=True, ge=1, lt=2**63)]
_Filled = Field(min_length=1)
Ranks = Annotated[tuple[Whole, ...], _Filled]
Choices = Annotated[tuple[Annotated[int, Field(strict=True)] | Number | StrictStr, ...], _Filled]
_DataType = Literal[
    "float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint64",
    "uint32", "uint16", "uint8", "int4", "uint4", "bool",
]  # fmt: skip
DataTypes = Annotated[tuple[Annotated[_DataType, _AnyCase], ...], _Filled]


def _parsed(text: str) -> str:
    formula(text)
    return text


FormulaText = Annotated[str, AfterValidator(_parsed)]


class Limit(Table):
    """On an attribute or a constant input; for a list, on each of its values."""

    min: Number | None = None
    max: Number | None = None
    one_of: Choices | None = None
    all_equal: StrictBool = False
    whole: StrictBool = False
    none_of: Choices = ()
    multiple_of: Count | None = None
    power_of_two: StrictBool = False
    mend: str = ""
    """What to do about a breach, where the usual advice for the operator does not fit."""

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys()
        if not given - {"of", "when", "wanted", "mend", "source"}:
            raise ValueError("it limits nothing; give it min, max, one_of or the like")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("its min is above its max")
        return self


class FormulaLimit(Limit):
    """On the value of a formula. It does not apply to a node that lacks what a formula reads."""

    of: FormulaText
    when: FormulaText = "True"
    holds: FormulaText = "True"
    """A condition, for what the other keys cannot say."""
    wanted: str = ""
    """That condition in words."""
    source: str = ""

    @property
    def names(self) -> set[str]:
        return {name for text in (self.of, self.when, self.holds) for name in formula(text).names}


class OperatorRule(Table):
    dtypes: DataTypes | None = None
    """Of the first input."""
    ranks: Ranks | None = None
    """Of the first input."""
    constant_inputs: tuple[Whole, ...] = ()
    residual: StrictBool = False
    """Every input is an activation of the output's shape."""
    after: Annotated[tuple[str, ...], _Filled] | None = None
    """One input must come from one of these operators, into which the node is fused."""
    attributes: dict[str, Limit] = {}
    inputs: dict[Annotated[int, Field(ge=0)], Limit] = {}
    """On the values of these inputs, which must be constants where they are given."""
    absent_inputs: tuple[Whole, ...] = ()
    max_outputs: Count | None = None
    keeps_axes: tuple[Whole, ...] = ()
    """Along these, each output is as long as the first input."""
    limits: dict[str, FormulaLimit] = {}
    """By the name that a finding gives as its rule."""
    source: str = ""


class Rules(Table):
    source: str
    opsets: tuple[Count, Count] | None = None
    max_ir_version: Count | None = None
    static_shapes: StrictBool = False
    ranks: Ranks | None = None
    dtypes: DataTypes | None = None
    max_dimension: Count | None = None
    max_activation_bytes: Count | None = None
    """Of all tensors between the graph's ends together."""
    folds_constants: StrictBool = False
    """The compiler computes what depends only on constants and fixed shapes, so no rule applies."""
    integer_only: StrictBool = False
    """In a quantized graph, no operator may be left in float."""
    quantized_dtypes: DataTypes = ("int8", "uint8", "int32")
    """What a quantizer may store. This and the next two are for one that has no rule of its own."""
    quantized_blocks: StrictBool = False
    """It may have a scale for each block of values."""
    unread_outputs: StrictBool = False
    """No node may read a DequantizeLinear that makes an output."""
    limits: dict[str, FormulaLimit] = {}
    """On every node."""
    mends: dict[str, str] = {}
    """What to do about an operator that is not listed, by its name."""
    operators: dict[str, OperatorRule]
    """By operator. A file's groups are spread out as it is read."""

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        # A misspelt attribute would be a rule that can never fail.
        known = _onnx_attributes()
        _check_formulas("rules", self.limits, set())
        before = [name for rule in self.operators.values() for name in rule.after or ()]
        for operator in (*self.operators, *self.mends, *before):
            if "." not in operator and operator not in known:
                near = difflib.get_close_matches(operator.capitalize(), known, 1)
                hint = f"did you mean {near[0]}? " if near else ""
                raise ValueError(
                    f"ONNX has no operator {operator!r}; {hint}A group needs `names`, and a "
                    "custom operator is written as domain.Name"
                )
        for operator, rule in self.operators.items():
            if "." in operator:
                continue
            if strange := rule.attributes.keys() - known[operator]:
                raise ValueError(f"{operator} has no attribute {min(strange)!r}")
            _check_formulas(operator, rule.limits, known[operator])
        if self.opsets and self.opsets[0] > self.opsets[1]:
            raise ValueError("opsets gives the lowest first")
        return self


@cache
def _onnx_attributes() -> dict[str, set[str]]:
    known: dict[str, set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        known.setdefault(schema.name, set()).update(schema.attributes)
    return known


def _check_formulas(owner: str, limits: dict[str, FormulaLimit], attributes: set[str]) -> None:
    for name, limit in limits.items():
        if strange := limit.names - attributes - set(FACTS):
            raise ValueError(
                f"the limit {name!r} of {owner} reads {min(strange)}, which is neither an "
                f"attribute nor one of {', '.join(FACTS)}"
            )


class Peak(Table):
    """The most that the chip can do. Work over this is a latency that no build can beat."""

    tops: dict[Precision, Annotated[Number, Field(ge=1e-9, le=1e9)]]
    """Dense, in 10^12 operations a second, with a multiply-accumulate as two."""
    source: str


class Profile(Table):
    name: str
    description: str
    toolchain: str
    is_host: StrictBool = False
    """The target is the machine at hand, so what runs here has run on it."""
    processor: str | None = None
    """What `uname -m` says on its boards. Imported results from any other do not count."""
    precisions: tuple[Precision, ...]
    default_precision: Precision
    always_split: StrictBool = False
    rewrites: tuple[str, ...] = ()
    compile_limit_s: Annotated[Number, Field(gt=0, le=1e6)] = 900.0
    options: dict[str, Any] = {}
    """The toolchain's own."""
    peak: Peak | None = None
    rules: Rules

    @model_validator(mode="after")
    def _default_is_offered(self) -> Self:
        if self.default_precision not in self.precisions:
            raise ValueError(
                f"default_precision {self.default_precision} is not among precisions; set it"
            )
        if self.rules.dtypes and "float32" not in self.rules.dtypes:
            raise ValueError(
                "rules.dtypes needs float32, since rules judge the graph before it is quantized; "
                'an integer-only chip says precisions = ["int8"]'
            )
        return self

    @property
    def build_digest(self) -> str:
        """Of what decides which chip a compiler builds for. Its name does not tell that.
        Of an option that names a file, the text counts and the place does not."""
        settings = json.dumps([self.toolchain, self.options], sort_keys=True, default=read_text)
        return hashlib.sha256(settings.encode()).hexdigest()[:16]

    def precision_for(self, asked: str | None) -> str:
        precision = choose("precision", asked or self.default_precision, PRECISIONS)
        if precision not in self.precisions:
            raise InputError(f"{self.name} has no {precision}; use {' or '.join(self.precisions)}")
        return precision


def target_names() -> list[str]:
    return list(shipped(PROFILES))


def load_profile(target: str | Path) -> Profile:
    """A shipped target by name, or the user's own `.toml` file."""
    path = locate("target", target, PROFILES)
    data, origins = read_profile(path)
    profile = validate(Profile, data | {"name": path.stem}, path)
    try:
        table = checked_options(toolchain_named(profile.toolchain).options, profile.options)
    except InputError as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    files = {
        key: (origins[key].parent / os.path.expanduser(value)).absolute()  # noqa: PTH111
        for key, value in table
        if isinstance(value, Path)
    }
    update = {"toolchain": profile.toolchain.strip().lower(), "options": profile.options | files}
    return profile.model_copy(update=update)


def load_profiles(targets: str | Path | Sequence[str | Path]) -> list[Profile]:
    """Each once. Results go by a target's name, so two different ones may not share it."""
    profiles: dict[str, Profile] = {}
    for profile in map(load_profile, [targets] if isinstance(targets, str | Path) else targets):
        if profiles.setdefault(profile.name, profile) != profile:
            raise InputError(f"two different targets are called {profile.name}; rename one's file")
    if not profiles:
        raise InputError("name at least one target")
    return list(profiles.values())
