"""One side of `gradparity port`: takes the given weights and batches, runs and records."""

import contextlib
import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gradparity._engine import PORT_BATCHES, Evaluation, Given, GivenStep
from gradparity.common.errors import delegate
from gradparity.common.subject import Subject
from gradparity.common.tensors import tensors_in
from gradparity.modes import switches
from gradparity.modes.float64 import Float64, widen
from gradparity.modes.tuning import jitter_weights
from gradparity.port import dropout
from gradparity.port.dataflow import Dataflow
from gradparity.port.exchange import exported, imported
from gradparity.probes.outline import config_text, describe
from gradparity.subjects import batches, objective


def _state(model: nn.Module) -> dict[str, Tensor]:
    """Under each of its names, what a saved model would hold."""
    state = dict(model.named_parameters(remove_duplicate=False))
    for path, module in model.named_modules(remove_duplicate=False):
        for name, buffer in module.named_buffers(path, recurse=False):
            if name.rpartition(".")[2] not in module._non_persistent_buffers_set:
                state[name] = buffer
    return state


def _arguments(subject: Subject) -> list[inspect.Parameter]:
    """Those of `forward` that have names. None are known if the subject's own `loss` calls it."""
    if subject.loss or isinstance(subject.model, torch.jit.ScriptModule):
        return []
    found = inspect.signature(subject.model.forward).parameters.values()
    return [each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _record_batch(batch: Any, arguments: list[inspect.Parameter], seen: Evaluation) -> None:
    by_key = {
        each.name if isinstance(batch, Mapping) else str(place): each for place, each in enumerate(arguments)
    }
    seen.begin_batch()
    for path, tensor in tensors_in(batch):
        argument = by_key.get(path.partition(".")[0] or "0")
        seen.input(
            path,
            exported(tensor, False),
            dtype=str(tensor.dtype).removeprefix("torch."),
            requires_grad=tensor.requires_grad,
            argument=argument.name if argument else "",
            required=argument is not None and argument.default is argument.empty,
        )


def _outputs(subject: Subject, batch: Any) -> dict[str, Tensor]:
    found = objective.outputs(delegate(subject.loss or objective.call, subject.model, batch))
    return {
        path or ("loss" if tensor.numel() == 1 else "output"): torch.view_as_real(tensor)
        if tensor.is_complex()
        else tensor
        for path, tensor in found.items()
    }


def _survey(subject: Subject, seen: Evaluation) -> None:
    model = subject.model
    describe(model, seen)
    arguments = _arguments(subject)
    count = max(len(subject.batches) if subject.from_user else 0, PORT_BATCHES)
    for index in range(count):
        _record_batch(batches.batch(subject, index, lambda tensor: tensor), arguments, seen)
    if isinstance(subject.batches[0], Mapping):
        seen.arguments = [each.name for each in arguments]
    # This shows in which order the weights are used, and makes those of lazy layers.
    own = batches.batch(subject, 0, lambda tensor: tensor)
    with (
        contextlib.suppress(Exception),
        torch.no_grad(),
        Dataflow(model.eval(), own, seen, False).recording(),
    ):
        _outputs(subject, own)
    first: dict[int, str] = {}
    for name, tensor in _state(model).items():
        if first.setdefault(id(tensor), name) == name:
            seen.weight(name, isinstance(tensor, nn.Parameter), exported(tensor, False))
        else:
            seen.tie(name, first[id(tensor)])


def _batch(subject: Subject, index: int, inputs: dict[str, Tensor]) -> Any:
    """The subject's own batch with the given tensors, and with no others."""
    own = batches.batch(subject, index, lambda tensor: tensor)
    memo: dict[int, Any] = {id(module): module for module in subject.model.modules()}
    paths = dict(tensors_in(own))

    def replaced(value: Any, path: str) -> Any:
        """One tensor may stand in two places, as the ids and as the labels."""
        if isinstance(value, Tensor):
            return inputs.get(path)
        inner = {id(tensor): inputs.get(at) for at, tensor in tensors_in(value, path)}
        return copy.deepcopy(value, memo | inner)

    if isinstance(own, Mapping):
        kept = {key: replaced(value, key) for key, value in own.items() if key in inputs or key not in paths}
        return kept | {key: value for key, value in inputs.items() if key not in paths}
    if type(own) in (tuple, list):
        return type(own)(replaced(value, str(place)) for place, value in enumerate(own))
    return replaced(own, "")


def _run_step(subject: Subject, given: Given, step: GivenStep, traces: bool, seen: Evaluation) -> None:
    model, wide = subject.model, given.float64
    inputs = {}
    for each in step.inputs:
        tensor = imported(each.values, getattr(torch, each.dtype))
        inputs[each.name] = (widen(tensor) if wide else tensor).requires_grad_(each.requires_grad)
    batch, seeds = _batch(subject, step.batch, inputs), step.output_gradients
    dataflow = Dataflow(model, batch, seen, True) if traces else None
    seen.begin_step()
    with (
        dropout.turned_off(model) if step.training else contextlib.nullcontext(),
        Float64() if wide else contextlib.nullcontext(),
    ):
        model.train(step.training)
        with dataflow.recording() if dataflow else contextlib.nullcontext():
            outputs = _outputs(subject, batch)
        if dataflow:
            seen.traced_outputs = {name: dataflow.place_of(output) for name, output in outputs.items()}
        for name, output in outputs.items():
            seen.output(name, exported(output, wide))
        terms = [
            (outputs[name].flatten() * imported(values, outputs[name].dtype)).sum() * given.loss_scale
            for name, values in seeds.items()
            if outputs[name].requires_grad
        ]
        if terms:
            delegate(torch.autograd.backward, terms)
    trained = [(f"input {name}", tensor) for name, tensor in inputs.items() if tensor.requires_grad]
    for name, tensor in (*model.named_parameters(), *trained) if seeds else ():
        gradient, tensor.grad = tensor.grad, None
        scaled_back = gradient if gradient is None or given.loss_scale == 1 else gradient / given.loss_scale
        seen.gradient(name, exported(scaled_back, wide))


def evaluate(subject: Subject, given: Given, seen: Evaluation) -> None:
    model = subject.model
    switches.switch_off(model)
    if given.task != "run":
        seen.config = config_text(model)
        seen.model_type = str(getattr(getattr(model, "config", None), "model_type", ""))
        return _survey(subject, seen) if given.task == "survey" else None
    if any(map(nn.parameter.is_lazy, model.parameters())):
        model.eval()
        _outputs(subject, batches.batch(subject, 0, lambda tensor: tensor))
    if given.float64:
        model._apply(widen)
        torch.set_default_dtype(torch.float64)
    state = _state(model)
    for name, values in given.weights.items():
        state[name].detach().copy_(imported(values, state[name].dtype).view(state[name].shape))
    if given.weight_jitter:
        jitter_weights(model, given.weight_jitter, given.weight_jitter_seed)
    steps = given.steps
    for step in steps:
        _run_step(subject, given, step, given.traces and step is steps[-1], seen)
