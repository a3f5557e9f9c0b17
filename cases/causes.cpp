#include "cases/causes.h"

#include <fmt/core.h>

#include <sstream>

namespace gradparity {
namespace {

constexpr auto kCatalogue = std::to_array<CauseEntry>({
    {Cause::frozen_inputs, "frozen-inputs", "No input of a reentrant region requires a gradient",
     "A reentrant region joins the graph only through its tensor arguments. When everything "
     "before it is frozen, as with LoRA, its output has no history and backward never enters it. "
     "A trainable head after it turns the error into silence.",
     "Make the input of the first region require a gradient, or use non-reentrant checkpointing.",
     "hidden = embed(inputs)\n"
     "hidden.requires_grad_()  # in transformers: model.enable_input_require_grads()"},
    {Cause::hidden_tensor, "hidden-tensor", "A tensor crosses a region's edge unseen",
     "A reentrant checkpoint tracks only the tensors that are its positional arguments and its "
     "direct results. One that comes in by keyword, closure, container, attribute or cache drags "
     "the outer graph into the region's own backward. One that leaves that way was made without "
     "a graph, so its gradient is lost. One that comes in unseen and is returned gets the region "
     "as its history, so the region's backward leads back to itself.",
     "Pass the tensor as a positional argument and return it as a result, or use non-reentrant "
     "checkpointing.",
     "hidden, aux = checkpoint(block, hidden, memory, use_reentrant=True)  # by position\n"
     "hidden = checkpoint(block, hidden, memory=memory, use_reentrant=False)  # or any way"},
    {Cause::rng_not_replayed, "rng-not-replayed", "Random state is not replayed",
     "Checkpointing rewinds only torch's default generators, and only with preserve_rng_state. "
     "Python's random, numpy and a private generator move on, so the recomputation draws other "
     "numbers than the forward did. Nor can code be replayed whose results vary from run to run.",
     "Draw outside the region and pass the value in, or draw from torch's default generator with "
     "preserve_rng_state left on.",
     "gain = random.uniform(0.5, 1.5)\n"
     "hidden = checkpoint(block, hidden, gain, use_reentrant=False, preserve_rng_state=True)"},
    {Cause::state_mutated, "state-mutated",
     "The forward changes state, and recomputation does it again",
     "A region that updates a buffer, a counter or a cache runs twice in a step. The second run "
     "starts from the updated state and updates it once more.",
     "Read and update the state outside the region, and pass in the value that the region needs.",
     "hidden = block.norm(hidden)  # updates its statistics once\n"
     "hidden = checkpoint(block.rest, hidden, use_reentrant=False)"},
    {Cause::context_lost, "context-lost", "A context or flag is gone at recomputation",
     "Recomputation happens during backward, after the code around the region has moved on. A "
     "flag, adapter, substituted weight, patched function, setting of torch or context that held "
     "in the forward no longer holds.",
     "Pass the setting to the region as an argument, or set it inside the checkpointed function.",
     "def run(hidden, adapter):\n"
     "    with block.using(adapter):\n"
     "        return block(hidden)\n"
     "hidden = checkpoint(run, hidden, \"task\", use_reentrant=False)"},
    {Cause::thread_local_lost, "thread-local-lost", "Recomputation runs on another thread",
     "On a GPU, autograd runs the backward on a thread of its own. That thread inherits torch's "
     "settings, but no threading.local and no ContextVar. So a region that reads one gets its "
     "default when it is recomputed, although the same code is right on a CPU.",
     "Pass the value to the region as an argument, or keep the backward on the calling thread.",
     "with torch.autograd.set_multithreading_enabled(False):\n"
     "    loss.backward()"},
    {Cause::late_binding, "late-binding",
     "The checkpointed function reads a variable that has moved on",
     "A Python closure reads its variables when it runs. By recomputation the loop has ended, so "
     "every region sees the last value.",
     "Bind the variable when the function is made.",
     "hidden = checkpoint(lambda x, block=block: x + block(x), hidden, use_reentrant=False)"},
    {Cause::autocast_not_restored, "autocast-not-restored",
     "Recomputation runs under another autocast state",
     "The checkpoint does not put back the autocast state of the forward, so recomputation runs "
     "in another precision. That raises on mixed dtypes, or silently differentiates other values.",
     "Record autocast in the forward and enter it again for the recomputation.",
     "ctx.autocast = torch.autocast(device, torch.get_autocast_dtype(device),\n"
     "                              enabled=torch.is_autocast_enabled(device))  # in forward\n"
     "with torch.enable_grad(), ctx.autocast:                                   # in backward\n"
     "    output = ctx.block(x)"},
    {Cause::autocast_cache, "autocast-cache", "Weight casts in autocast's cache are reused wrongly",
     "A reentrant forward runs without a graph, and autocast caches the weights that it casts "
     "there. A backward inside the same autocast block reuses those casts, so the weights get no "
     "gradient. Casts that a recomputation leaves in the cache can also outlast a step, and go "
     "stale.",
     "Call backward after the autocast block, or turn the autocast cache off.",
     "with torch.autocast(device, cache_enabled=False):\n"
     "    model(**batch).loss.backward()"},
    {Cause::inplace_edit, "inplace-edit", "A region's input is edited in place",
     "A checkpoint keeps its inputs in order to recompute from them. If the region, or code after "
     "it, edits one in place, the value that the forward saw is gone. Autograd also refuses an "
     "edit of a view that a reentrant region returns.",
     "Use the out-of-place operator, or give the region a copy.", "x = x * 1.5  # not x *= 1.5"},
    {Cause::leaf_edited, "leaf-edited",
     "The enable method makes a leaf of a tensor that the model edits in place",
     "So that reentrant regions get a gradient, gradient_checkpointing_enable() makes the output "
     "of a frozen embedding require one. That makes it a leaf, and autograd refuses an in-place "
     "edit of a leaf, whatever use_reentrant is.",
     "Use the out-of-place operator, or clone the embedding's output before editing it.",
     "hidden = self.embed(ids)\nhidden = hidden + positions  # not hidden += positions"},
    {Cause::custom_function, "custom-function", "A custom Function or custom checkpoint misbehaves",
     "A hand-written autograd Function runs only when checkpointing is on, or acts differently "
     "under it, and does not hand back the gradient of what its forward computed.",
     "Replace a hand-written checkpoint with torch's. In other Functions, return the true "
     "gradient for every input and read saved tensors once.",
     "hidden = torch.utils.checkpoint.checkpoint(block, hidden, use_reentrant=False)"},
    {Cause::activations_retained, "activations-retained",
     "A region's activations are kept where a checkpoint cannot drop them",
     "A checkpoint frees only the tensors that go through autograd's saving. One that is stored "
     "on a Function's ctx, on a module or in a list stays alive until backward.",
     "Save tensors with save_for_backward, and keep no other reference to activations.",
     "ctx.save_for_backward(activation)  # not ctx.activation = activation"},
    {Cause::reentrant_grad, "reentrant-grad", "torch.autograd.grad meets a reentrant region",
     "A reentrant region runs its own backward pass, which cannot honour a list of inputs or "
     "build a graph of the gradient. Gradient penalties and backward(inputs=...) need both.",
     "Use non-reentrant checkpointing, or leave that pass without checkpointing.",
     "hidden = checkpoint(block, hidden, use_reentrant=False)"},
    {Cause::grad_mode, "grad-mode", "The region acts differently when no graph is recorded",
     "A reentrant forward runs under no_grad and its recomputation with gradients on. Code that "
     "reads torch.is_grad_enabled() or requires_grad takes another branch in each.",
     "Branch on self.training, or use non-reentrant checkpointing.",
     "if self.training:  # not: if torch.is_grad_enabled()"},
    {Cause::unused_output, "unused-output",
     "An unused result of a reentrant region gets a gradient of zeros",
     "Autograd hands a reentrant region zeros for each result that the loss does not use. "
     "Parameters behind that result then get zeros in place of None, so weight decay and momentum "
     "move them, and an infinite factor on the way makes NaN.",
     "Detach the result that is not trained on, or use non-reentrant checkpointing.",
     "return hidden, statistic.detach()"},
    {Cause::early_stop, "early-stop", "Recomputation stops before its work is done",
     "Non-reentrant recomputation ends as soon as the last tensor has been saved. An operator "
     "that fills a tensor after saving it, or clean-up code after that point, never runs.",
     "Let the recomputation run to its end.",
     "with torch.utils.checkpoint.set_checkpoint_early_stop(False):\n"
     "    hidden = checkpoint(block, hidden, use_reentrant=False)"},
    {Cause::selective_policy, "selective-policy",
     "A selective policy keeps or skips the wrong operator",
     "Selective checkpointing hands a saved result to the recomputation and does not run the "
     "operator again. That goes wrong if the operator has another effect, if its result is edited "
     "afterwards, or if the two passes do not run it equally often. Each result can be used once.",
     "Save only operators that have no side effect and whose results nothing edits, or drop the "
     "policy.",
     "saved = [torch.ops.aten.mm.default]  # no operator that writes to an argument\n"
     "context_fn = partial(create_selective_checkpoint_contexts, saved)"},
    {Cause::saved_tensor_hooks, "saved-tensor-hooks",
     "Saved-tensor hooks do not go together with the checkpoint",
     "Hooks around a region get its inputs, and not the activations inside it. If they hand back "
     "other values or in another order, as faulty offloading or lossy compression does, the "
     "recomputation starts from those. Hooks inside a region take the place of the checkpoint's "
     "own.",
     "Have the hooks give back each tensor exactly, whatever the order, and keep them outside "
     "regions.",
     "with torch.autograd.graph.save_on_cpu():\n"
     "    hidden = checkpoint(block, hidden, use_reentrant=False)"},
    {Cause::func_transform, "func-transform", "A torch.func transform meets a checkpoint",
     "Transforms such as grad, vjp and jacrev do not work under the saved-tensor hooks of a "
     "non-reentrant checkpoint, and a reentrant one has no rule for them or for forward-mode "
     "derivatives. The transform may be inside the region or around it.",
     "Keep the transform and the checkpoint apart, or take the gradient with torch.autograd.grad.",
     "(step,) = torch.autograd.grad(inner_loss, weight, create_graph=True)  # not torch.func.grad"},
    {Cause::backward_in_region, "backward-in-region", "A region calls backward itself",
     "The recomputation runs all of a region's code, so a backward inside it accumulates its "
     "gradients a second time. In a reentrant forward there is no graph for it to use.",
     "Return the inner loss from the region, and add it to the loss.",
     "hidden, inner_loss = checkpoint(block, hidden, use_reentrant=False)\n"
     "loss = loss + inner_loss"},
    {Cause::different_path, "different-path", "The checkpointed path computes something else",
     "The code that runs with checkpointing on is not the code that runs with it off: an "
     "argument is dropped or misplaced, a step is skipped, or a tensor is detached or rounded.",
     "Make both paths the same call, with the same arguments.",
     "run = partial(checkpoint, block, use_reentrant=False) if self.checkpointing else block\n"
     "hidden = run(hidden, mask)"},
    {Cause::cache_dropped, "cache-dropped",
     "The model needs the key-value cache that checkpointing turns off",
     "transformers turns the key-value cache off under checkpointing. Where layers share keys "
     "or state through that cache, where prefix tuning hands its weights in through it, or where "
     "generate runs in training mode, the model then computes something else.",
     "Hand shared keys from layer to layer as arguments and results, not through the cache. Turn "
     "checkpointing off around generate, and use prompt tuning in the place of prefix tuning.",
     "hidden, keys = checkpoint(first, hidden, use_reentrant=False)\n"
     "hidden = checkpoint(second, hidden, keys, use_reentrant=False)"},
    {Cause::switch_ignored, "switch-ignored", "The enable method does nothing",
     "The model accepts the request to checkpoint, but no code on the path that ran reads it.",
     "Pass the setting to the module that loops over the blocks, and checkpoint them there.",
     "for block in self.blocks:\n"
     "    hidden = checkpoint(block, hidden, **self.options) if self.options else block(hidden)"},
    {Cause::switch_raises, "switch-raises", "The enable method raises",
     "The model does not decline checkpointing, yet its enable method raises before any step. "
     "In transformers, the class declares support and none of its modules takes the setting.",
     "Fix the enable method, or do not call it and put torch's checkpoint around each block.",
     "class Block(GradientCheckpointingLayer):  # in transformers, in the place of nn.Module\n"
     "    ..."},
    {Cause::flavour_ignored, "flavour-ignored", "The requested use_reentrant is ignored",
     "The enable method drops or overrides use_reentrant, or the call to checkpoint hard-codes it. "
     "Models with the old _set_gradient_checkpointing(value=...) never see it.",
     "Hand the requested options on to checkpoint.",
     "hidden = checkpoint(block, hidden, **self.gradient_checkpointing_kwargs)"},
    {Cause::reduced_twice, "reduced-twice", "A gradient is reduced more than once in a step",
     "Each reentrant region accumulates gradients in a backward pass of its own. A parameter "
     "that is used in two regions, in two forwards, or also outside its region is accumulated "
     "several times, and a distributed wrapper or a gradient hook takes the first time for the "
     "last.",
     "Use non-reentrant checkpointing, which accumulates each gradient once.",
     "model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={\"use_reentrant\": "
     "False})"},
    {Cause::unused_search, "unused-search",
     "DDP's search for unused parameters cannot see into reentrant regions",
     "With find_unused_parameters, DDP walks the graph after the forward. Parameters inside "
     "reentrant regions are not in it, so DDP marks them ready as unused, and again when their "
     "gradients arrive.",
     "Use non-reentrant checkpointing, or turn find_unused_parameters off.",
     "model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={\"use_reentrant\": "
     "False})"},
    {Cause::device_unknown, "device-unknown", "torch's checkpoint does not know the device",
     "torch's checkpoint looks the device up as a submodule of torch, to save its random state. "
     "XLA has none there.",
     "Use the checkpoint of the device's own library.",
     "from torch_xla.utils.checkpoint import checkpoint"},
    {Cause::recomputation_removed, "recomputation-removed",
     "The compiler removes the recomputation",
     "XLA sees that the recomputation equals the forward and merges the two, so the activations "
     "stay alive. Only an optimisation barrier keeps them apart.",
     "Use torch_xla's checkpoint, which places the barrier.",
     "from torch_xla.utils.checkpoint import checkpoint"},
    {Cause::recompiled, "recompiled", "The recomputation runs another compiled graph",
     "torch.compile picks a graph anew at each call. If it has compiled another since the forward, "
     "as it does for a second shape, the recomputation may get that one, which saves other "
     "tensors.",
     "Put the checkpoint inside the compiled function, or keep the choice of graph from changing.",
     "torch._dynamo.config.automatic_dynamic_shapes = False"},
    {Cause::compiled_only, "compiled-only", "Checkpointing goes wrong only under torch.compile",
     "The same case passes in eager mode. If it also fails with the aot_eager backend, the fault "
     "is "
     "in tracing or in the split into a forward and a backward graph. Otherwise it is in the "
     "backend.",
     "Keep the compiler away from the regions, and report the fault with the finding's script.",
     "hidden = checkpoint(torch.compiler.disable(block), hidden, use_reentrant=False)"},
    {Cause::port_differs, "port-differs", "A port computes something other than its reference",
     "With the same weights and the same batch, and with checkpointing off, the two sides differ "
     "by more than rounding. `gradparity port` names the operator at which they first part.",
     "Compare the code at that place, and the options that it reads, with the reference's.", ""},
    {Cause::unknown, "unknown", "The evidence fits no known cause",
     "The failure is real, but neither the trace nor an intervention singled out a mechanism. "
     "The finding says where the two sides first part, where that value came from, and what was "
     "tried.",
     "Start from the line where the two sides part, and from the nearest mode that passes.", ""},
});

std::string wrapped(std::string_view text) {
  std::istringstream words{std::string(text)};
  std::string out;
  size_t column = 0;
  for (std::string word; words >> word; column += word.size()) {
    if (column > 0) {
      const bool full = column + word.size() >= 96;
      out += full ? '\n' : ' ';
      column = full ? 0 : column + 1;
    }
    out += word;
  }
  return out;
}

}  // namespace

constinit const decltype(Names<Cause>::values) Names<Cause>::values = ids_of(kCatalogue);

const CauseEntry& entry(Cause cause) { return kCatalogue.at(static_cast<size_t>(cause)); }

std::string explain(Cause cause) {
  const CauseEntry& row = entry(cause);
  std::string text =
      fmt::format("{}: {}\n\n{}\n\n{}\n", name(cause), row.title, wrapped(row.mechanism),
                  wrapped(fmt::format("Remedy: {}", row.remedy)));
  std::istringstream code{std::string(row.code)};
  if (!row.code.empty()) text += '\n';
  for (std::string line; std::getline(code, line);) text += "    " + line + '\n';
  return text;
}

std::string catalogue_markdown() {
  std::string text =
      "# Causes\n\n"
      "Each finding names one of these causes; [diagnosis](diagnosis.md) says how it is chosen.\n"
      "`gradparity explain CAUSE` prints one entry, and `gradparity explain --markdown` this "
      "page.\n";
  for (const CauseEntry& row : kCatalogue) {
    text += fmt::format("\n## {}\n\n**{}.**\n{}\n\n{}\n", name(row.value), row.title,
                        wrapped(row.mechanism), wrapped(fmt::format("Remedy: {}", row.remedy)));
    if (!row.code.empty()) text += fmt::format("\n```python\n{}\n```\n", row.code);
  }
  return text;
}

}  // namespace gradparity
