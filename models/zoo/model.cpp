#include "zoo/model.h"

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <array>

#include "cases/error.h"
#include "models/config_file.h"

namespace gradparity::zoo {
namespace {

constexpr std::int64_t ignored_label = -100;

// In the order of StoredType.
constexpr std::array stored_types{at::kDouble, at::kFloat, at::kHalf, at::kBFloat16, at::kLong,
                                  at::kInt,    at::kShort, at::kChar, at::kByte,     at::kBool};

// The checkpoint's tensors under the model's names, tied names included.
std::map<std::string, StoredTensor> match(const Model& model, const std::filesystem::path& path) {
  NamedTensors targets = model.state();
  for (const auto& [alias, owner] : model.tied_names()) targets[alias] = targets.at(owner);

  std::map<std::string, StoredTensor> matched;
  for (const auto& [stored_name, stored] : list_safetensors(path)) {
    const std::vector<std::string> names = model.names_for(stored_name);
    if (names.empty()) continue;
    const auto name = std::ranges::find_if(names, [&](auto& n) { return targets.contains(n); });
    if (name == names.end() || !matched.emplace(*name, stored).second) {
      throw UsageError(c10::str(path.string(), ": the model has no place for ", stored_name));
    }
    if (const auto shape = targets.at(*name).sizes(); shape != stored.shape) {
      throw UsageError(c10::str(path.string(), ": ", *name, " is ", at::IntArrayRef(stored.shape),
                                ", but the config makes it ", shape));
    }
  }
  return matched;
}

}  // namespace

void Model::set_checkpointing(std::optional<Flavour> flavour) {
  for (const auto& module : modules(/*include_self=*/false)) {
    if (auto* layers = module->as<Layers>()) layers->checkpointing = flavour;
  }
}

std::map<std::string, std::string> Model::tied_names() const {
  std::map<std::string, std::string> names;
  for (const auto& module : named_modules("", /*include_self=*/false)) {
    const auto* weighted = module.value()->as<Weighted>();
    if (weighted == nullptr || !weighted->tied()) continue;
    for (const auto& owner : named_parameters()) {
      if (owner->is_same(weighted->weight())) names[module.key() + ".weight"] = owner.key();
    }
  }
  return names;
}

NamedTensors Model::state() const {
  NamedTensors tensors;
  for (const auto& parameter : named_parameters()) tensors[parameter.key()] = parameter.value();
  for (const auto& buffer : named_buffers()) tensors[buffer.key()] = buffer.value();
  return tensors;
}

void Model::initialise(const std::function<double(const std::string&)>& deviation) {
  std::int64_t elements = 0;
  for (const Tensor& parameter : parameters()) elements += parameter.numel();
  models::check_size(elements, "", /*shrunk=*/false);
  for (const auto& parameter : named_parameters()) {
    if (parameter->dim() > 1) parameter->detach().normal_(0, deviation(parameter.key()));
  }
  for (const auto& module : modules(/*include_self=*/false)) {
    const auto* embedding = module->as<Embedding>();
    if (embedding == nullptr) continue;
    if (const auto row = embedding->padding()) embedding->weight().detach()[*row].zero_();
  }
}

void Model::initialise(double deviation) {
  initialise([=](const std::string&) { return deviation; });
}

Tensor input(const NamedTensors& inputs, const std::string& name) {
  const auto found = inputs.find(name);
  return found == inputs.end() ? Tensor() : found->second;
}

void expect_inputs(const NamedTensors& inputs, const std::string& required,
                   const std::set<std::string>& optional) {
  for (const auto& [name, tensor] : inputs) {
    if (name != required && !optional.contains(name)) {
      throw UsageError("the native model does not take the input " + name);
    }
  }
  if (!input(inputs, required).defined()) throw UsageError("the model needs the input " + required);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  if (!labels.defined()) return {};
  return at::cross_entropy_loss(at_least_float32(logits).flatten(0, -2), labels.flatten(), {},
                                at::Reduction::Mean, ignored_label);
}

Text Text::read(Config& config, std::int64_t vocabulary, std::optional<std::int64_t> padding) {
  Text text{.vocabulary = config.size("vocab_size", vocabulary)};
  text.padding = config.token("pad_token_id", padding, text.vocabulary);
  return text;
}

NamedTensors Text::batch(std::uint64_t seed, bool separate_labels) const {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  // The first row is full, and the second ends in padding.
  const auto sequences = [&](std::int64_t wanted) {
    const std::int64_t length = std::min(wanted, longest);
    const Tensor ids = at::randint(vocabulary, {2, length}, generator, at::kLong);
    const Tensor lengths = at::randint(length / 2, length, {2, 1}, generator, at::kLong);
    lengths[0].fill_(length);
    return std::pair(ids, at::arange(length) >= lengths);
  };
  const auto [ids, padded] = sequences(16);
  const auto [labels, ignored] = separate_labels ? sequences(12) : std::pair(ids, padded);
  return {{"input_ids", ids.masked_fill(padded, padding.value_or(0))},
          {"attention_mask", padded.logical_not().to(at::kLong)},
          {"labels", labels.masked_fill(ignored, ignored_label)}};
}

Tensor decoder_input(const NamedTensors& inputs, std::optional<std::int64_t> start,
                     std::optional<std::int64_t> padding) {
  if (Tensor given = input(inputs, "decoder_input_ids"); given.defined()) return given;
  const Tensor labels = input(inputs, "labels");
  if (!labels.defined()) throw UsageError("the model needs the input decoder_input_ids or labels");
  if (!start || !padding) {
    throw UsageError(
        "without decoder_input_ids, the config needs decoder_start_token_id and pad_token_id");
  }
  const Tensor shifted = at::constant_pad_nd(labels.slice(1, 0, -1), {1, 0}, *start);
  return shifted.masked_fill(shifted == ignored_label, *padding);
}

Tensor read_tensor(const StoredTensor& stored) {
  Tensor tensor = at::empty(stored.shape, stored_types.at(static_cast<std::size_t>(stored.type)));
  stored.read({static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()});
  return tensor;
}

void load_weights(Model& model, const std::filesystem::path& path) {
  std::map<std::string, StoredTensor> stored = match(model, path);
  const auto tied = model.tied_names();
  // A tied weight may be stored under any of its names.
  for (const auto& [alias, owner] : tied) {
    if (stored.contains(alias)) stored.try_emplace(owner, stored.at(alias));
  }
  for (const auto& parameter : model.named_parameters()) {
    if (!stored.contains(parameter.key())) {
      throw UsageError(c10::str(path.string(), ": ", parameter.key(), " is missing"));
    }
  }

  const auto modules = model.named_modules("", /*include_self=*/false);
  for (const auto& [alias, owner] : tied) {
    if (!stored.contains(alias)) continue;
    if (!read_tensor(stored.at(alias)).eq(read_tensor(stored.at(owner))).all().item<bool>()) {
      modules[alias.substr(0, alias.rfind('.'))]->as<Weighted>()->untie();
    }
  }
  for (const auto& [name, tensor] : model.state()) {
    if (stored.contains(name)) tensor.detach().copy_(read_tensor(stored.at(name)));
  }
}

}  // namespace gradparity::zoo
