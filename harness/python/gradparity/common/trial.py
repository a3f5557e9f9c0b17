"""What the engine asks for. The members are those of its own structs, with enums as their names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    device: str
    full_size: bool
    pretrained: bool
    trust_remote_code: bool
    seed: int
    most_given_batches: int
    most_indexed_batches: int
    deepspeed_json: str


@dataclass(frozen=True)
class Rank:
    index: int
    count: int
    store: str
    threads: int


@dataclass(frozen=True)
class Trial:
    checkpoint: str
    precision: str
    backward: str
    tuning: str
    parallel: str
    step: str
    reentrant: bool
    checkpointing: bool
    survey: bool
    disables: bool
    enables: bool
    forces_flavour: bool
    bypasses: bool
    switch_off: bool
    cleared_flags: list[str]
    inlined_functions: list[str]
    ignore_inner_no_grad: bool
    saved_tensor_hooks_off: bool
    cast_weights: bool
    float64: bool
    weight_jitter: float
    weight_jitter_seed: int
    tracing: str
    interventions: list[str]
    only_region: int
    restored: list[str]
    watched: list[str]
    reset_between_steps: list[str]
    blocks: list[str]
    wrapped: list[str]
    adapted: list[str]
    leaves: list[str]
    frozen: list[str]
