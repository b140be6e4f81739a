"""The vector instruction sets that kernels are written for."""

from dataclasses import dataclass, replace

from meteor2.runtime.backends.tvm import architecture, lacking
from meteor2.runtime.host import machine
from meteor2.spec.errors import ToolchainError


@dataclass(frozen=True)
class Instructions:
    architecture: str
    cpu: str
    """LLVM's name for the oldest CPU that has them."""
    attributes: tuple[str, ...]
    """What LLVM may use beyond that CPU."""
    features: tuple[str, ...]
    """All of that, as Linux names it in /proc/cpuinfo."""
    lanes: int
    """32-bit values in a vector."""
    registers: int
    tile_vectors: int
    """The most vectors of output channels in a register tile."""
    activation: str
    """How an 8-bit activation is stored, to suit `product`."""
    weight: str
    pack: int
    """Products that `product` sums into each lane."""
    product: str | None
    """The LLVM intrinsic, if LLVM cannot find the instruction in a plain product."""
    product_adds: bool = True
    by_lane: bool = False
    """A product can take one lane of a register, which saves a load for each broadcast."""


_X86_V3 = ("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe")
_X86_V4 = (*_X86_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Without VNNI, x86's product of bytes saturates at 16 bits. The product of 16-bit values is exact.
_AVX2 = Instructions(
    "x86_64", "x86-64-v3", (), _X86_V3, lanes=8, registers=16, tile_vectors=2,
    activation="int16", weight="int16", pack=2, product="llvm.x86.avx2.pmadd.wd",
    product_adds=False,
)  # fmt: skip
_AVX512 = replace(
    _AVX2, cpu="x86-64-v4", features=_X86_V4, lanes=16, registers=32, tile_vectors=4,
    product="llvm.x86.avx512.pmaddw.d.512",
)  # fmt: skip
_NEON = Instructions(
    "aarch64", "generic", ("+neon",), ("asimd",), lanes=4, registers=32, tile_vectors=4,
    activation="int16", weight="int16", pack=1, product=None, by_lane=True,
)  # fmt: skip


def _with_dot(
    base: Instructions, attribute: str, feature: str, activation: str, product: str
) -> Instructions:
    return replace(
        base, attributes=(*base.attributes, attribute), features=(*base.features, feature),
        activation=activation, weight="int8", pack=4, product=product, product_adds=True,
    )  # fmt: skip


INSTRUCTION_SETS = {
    "avx512-vnni": _with_dot(
        _AVX512, "+avx512vnni", "avx512_vnni", "uint8", "llvm.x86.avx512.vpdpbusd.512"
    ),
    "avx512": _AVX512,
    "avx2-vnni": _with_dot(_AVX2, "+avxvnni", "avx_vnni", "uint8", "llvm.x86.avx512.vpdpbusd.256"),
    "avx2": _AVX2,
    "neon-dotprod": _with_dot(_NEON, "+dotprod", "asimddp", "int8", "llvm.aarch64.neon.sdot"),
    "neon": _NEON,
}
"""The fastest of each architecture first."""
NATIVE = "native"


def runs_here(name: str) -> bool:
    wanted = INSTRUCTION_SETS[name]
    return wanted.architecture == architecture() and not lacking(wanted.features)


def resolve(name: str) -> str:
    """The known set of this name; for `native`, the fastest that this machine has."""
    found = next(filter(runs_here, INSTRUCTION_SETS), None) if name == NATIVE else name
    if found is None:
        raise ToolchainError(
            f"the TVM targets need Linux on a CPU with AVX2 or NEON, which this machine "
            f"({machine()}) is not; use --target onnxruntime"
        )
    return found
