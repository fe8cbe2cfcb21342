"""What Ortolan cannot run, and what happens then."""

import enum
import warnings

from .. import _errors


class FallbackPolicy(enum.IntFlag):
    """When a model runs in PyTorch instead. Where the policy forbids that, an `UnsupportedError` is raised."""

    FALLBACK_DISABLE = 1
    FALLBACK_FORCE_TORCH_FORWARD = 2
    FALLBACK_FORCE_TORCH_BACKWARD = 4
    FALLBACK_UNSUPPORTED_DEVICE = 8
    FALLBACK_UNSUPPORTED_DATA = 16
    FALLBACK_UNSUPPORTED_TORCH_MODEL = 32


DEFAULT_POLICY = (
    FallbackPolicy.FALLBACK_UNSUPPORTED_DEVICE
    | FallbackPolicy.FALLBACK_UNSUPPORTED_DATA
    | FallbackPolicy.FALLBACK_UNSUPPORTED_TORCH_MODEL
)
FORCED = "the fallback policy asks for it"


class FallbackWarning(UserWarning):
    """Part of a model runs in PyTorch."""


class UnsupportedError(_errors.Unsupported):
    """Ortolan cannot run the model, and the fallback policy does not let PyTorch."""


class Unsupported(Exception):
    """From a translation, it hands that operator to PyTorch. From elsewhere, the whole graph."""

    def __init__(self, reason: str, flag: FallbackPolicy = FallbackPolicy.FALLBACK_UNSUPPORTED_TORCH_MODEL) -> None:
        super().__init__(reason)
        self.flag = flag


def require(holds: object, reason: str) -> None:
    if not holds:
        raise Unsupported(reason)


class Fallbacks:
    """Applies one model's policy, and warns once of each reason."""

    def __init__(self, policy: FallbackPolicy | int) -> None:
        if not isinstance(policy, int) or not 0 <= policy <= sum(FallbackPolicy):
            raise _errors.InvalidArgument(f"fallback_policy must be made of FallbackPolicy's flags, got {policy!r}")
        self.policy = FallbackPolicy(policy)
        self._warned: set[str] = set()

    def allows(self, flag: FallbackPolicy) -> bool:
        return flag in self.policy and FallbackPolicy.FALLBACK_DISABLE not in self.policy

    def forces(self, flag: FallbackPolicy) -> bool:
        """Warns if the policy asks for that fallback."""
        if self.allows(flag):
            self.take(flag, FORCED)
        return self.allows(flag)

    def take(self, flag: FallbackPolicy, reason: str) -> None:
        if not self.allows(flag):
            raise UnsupportedError(f"{reason}, and the fallback policy does not allow {flag.name}")
        if reason not in self._warned:
            self._warned.add(reason)
            warnings.warn(f"Ortolan falls back to PyTorch: {reason} ({flag.name})", FallbackWarning, stacklevel=2)
