"""Writes the code that splits a model's layers between ranks. Trials and scripts both run that text."""

import re
import sys

from torch import nn

from gradparity.common.source import quoted

Plan = dict[str, str]

_WITH_TRANSFORMERS = """
from transformers.distributed.tensor_parallel import apply_tensor_parallelism

model.tp_plan = {plan}
apply_tensor_parallelism(model, mesh)
model.tie_weights()
"""
# Later releases work the plan out first, and look up the mesh by the names of its dimensions.
_WITH_TRANSFORMERS_MESH = """
from torch.distributed.device_mesh import init_device_mesh
from transformers.distributed import DistributedConfig
from transformers.distributed.utils import TransformersDeviceMesh

ranks = init_device_mesh(
    mesh.device_type, (1, 1, 1, mesh.size()), mesh_dim_names=("pp", "dp_replicate", "fsdp", "tp")
)
model.tp_plan = {plan}
model.maybe_distribute_model(
    model, DistributedConfig(tp_size=mesh.size()), TransformersDeviceMesh(ranks, expert_mesh=None)
)
model.tie_weights()
"""
_WITH_TORCH = """
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

for name, style in {plan}.items():
    layer = model.get_submodule(name)
    parallelize_module(layer, mesh, ColwiseParallel() if style == "colwise" else RowwiseParallel())
"""


def _linear(module: nn.Module) -> nn.Linear | None:
    """The module itself, or the layer under its adapters."""
    layer = getattr(module, "base_layer", module)
    return layer if type(layer) is nn.Linear else None


def _pair(scope: nn.Module, prefix: str) -> Plan:
    """The layers into the widest activation go by column, and those out of it by row, as in an MLP."""
    layers = {
        path: layer
        for path, module in scope.named_modules(prefix=prefix)
        if (layer := _linear(module)) and not re.search(r"\.(base_layer|lora_[AB]\.\w+)$", path)
    }
    width = max((layer.out_features for layer in layers.values()), default=0)
    columns = [path for path, layer in layers.items() if layer.in_features < layer.out_features == width]
    rows = [path for path, layer in layers.items() if layer.out_features < layer.in_features == width]
    # Any other weight of that width, such as a norm's, would need the whole activation.
    others = [
        name
        for name, parameter in scope.named_parameters(prefix=prefix)
        if width in parameter.shape and not name.startswith(tuple(f"{path}." for path in columns + rows))
    ]
    if others or not columns or not rows:
        return {}
    return dict.fromkeys(columns, "colwise") | dict.fromkeys(rows, "rowwise")


def _pairs(module: nn.Module, path: str, blocks: list[str]) -> Plan:
    """The innermost pairs: among a module's own children, or else anywhere in a block."""
    plan: Plan = {}
    for name, child in module.named_children() if not _linear(module) else ():
        plan |= _pairs(child, f"{path}.{name}".lstrip("."), blocks)
    is_scope = path in blocks or sum(map(bool, map(_linear, module.children()))) > 1
    return plan or (_pair(module, path) if is_scope else {})


def _with_adapters(plan: Plan, model: nn.Module) -> Plan:
    """Of an adapter's two matrices, the one on the side of the split is split too."""
    result = dict(plan)
    for path, module in model.named_modules():
        key = path if path in plan else re.sub(r"\.\d+(?=\.|$)", ".*", path)
        if key in plan and hasattr(module, "lora_A"):
            matrix = "lora_B" if "colwise" in plan[key] else "lora_A"
            result.pop(key, None)
            for part in ("base_layer", *(f"{matrix}.{name}" for name in module.lora_A)):
                result[f"{key}.{part}"] = plan[key]
    return result


def code(model: nn.Module, blocks: list[str]) -> str:
    """It works on `model` and `mesh`, and is empty if nothing can be split."""
    own_plan = getattr(model, "tp_plan", None)
    # Earlier releases apply their plan only while they load weights.
    if own_plan and "transformers.distributed.tensor_parallel" in sys.modules:
        has_own_mesh = hasattr(sys.modules.get("transformers.distributed.utils"), "TransformersDeviceMesh")
        template, plan = _WITH_TRANSFORMERS_MESH if has_own_mesh else _WITH_TRANSFORMERS, own_plan
    else:
        template, plan = _WITH_TORCH, _pairs(model, "", blocks)
    entries = "".join(
        f"    {quoted(key)}: {quoted(style)},\n" for key, style in _with_adapters(plan, model).items()
    )
    return template.strip().replace("{plan}", f"{{\n{entries}}}") if plan else ""
