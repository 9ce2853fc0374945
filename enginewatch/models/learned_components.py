"""What confirmed findings taught about an engine type's components, as a bundle stores it."""

from typing import Annotated

from msgspec import Meta, Struct

from enginewatch.models.physics.gas_path import MAX_CHANNELS

Positive = Annotated[float, Meta(gt=0)]
ChannelValues = Annotated[tuple[float, ...], Meta(min_length=1, max_length=MAX_CHANNELS)]


class LearnedSignature(Struct, frozen=True):
    """The median shift of `finding_count` findings that agree, in pct, and a new fault's covariance."""

    signature_pct: ChannelValues
    covariance: tuple[ChannelValues, ...]
    finding_count: Annotated[int, Meta(ge=1)]

    def __post_init__(self) -> None:
        if {len(self.covariance), *map(len, self.covariance)} != {len(self.signature_pct)}:
            raise ValueError("`covariance` needs a row and a column for each channel of `signature_pct`")
        if not any(self.signature_pct):
            raise ValueError("`signature_pct` is zero")


class LearnedComponent(Struct, frozen=True):
    finding_count: Annotated[int, Meta(ge=0)]  # includes the findings of `signatures`
    prior_factor: Positive  # multiplies the component's prior
    signatures: tuple[LearnedSignature, ...] = ()

    def __post_init__(self) -> None:
        if sum(signature.finding_count for signature in self.signatures) > self.finding_count:
            raise ValueError("`signatures` have more findings than `finding_count`")
