#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "zoo/attention.h"
#include "zoo/blocks.h"
#include "zoo/safetensors.h"

namespace gradparity::zoo {

using NamedTensors = std::map<std::string, Tensor>;

struct Output {
  /// Undefined if there were no labels.
  Tensor loss;
  Tensor logits;

  [[nodiscard]] Tensors tensors() const { return {loss, logits}; }
};

/// A transformers model with its head and loss. Its parameters have the same names.
class Model : public Block {
 public:
  /// Takes the inputs that transformers' model takes, and throws for any that is not implemented.
  virtual Output forward(const NamedTensors& inputs) = 0;

  /// A small labelled batch on the CPU, padded if it is text. It depends on `seed` alone, and
  /// leaves the default generator as it is.
  [[nodiscard]] virtual NamedTensors batch(std::uint64_t seed) const = 0;

  /// The names that a tensor of a checkpoint may have here, the likeliest first. None for a tensor
  /// that old checkpoints hold but transformers does not use.
  [[nodiscard]] virtual std::vector<std::string> names_for(const std::string& stored) const {
    return {stored, "model." + stored};
  }

  /// Makes each layer a region of this variant, or turns checkpointing off.
  void set_checkpointing(std::optional<Flavour> flavour);

  /// Each name that named_parameters() leaves out as tied, with the name that it lists instead.
  [[nodiscard]] std::map<std::string, std::string> tied_names() const;

  /// Parameters and buffers.
  [[nodiscard]] NamedTensors state() const;

 protected:
  /// Draws each matrix from a normal distribution, whose deviation may depend on its name.
  /// Throws UsageError first if the model is too large for this machine.
  void initialise(const std::function<double(const std::string& name)>& deviation);
  void initialise(double deviation);
};

/// The input of that name, or an undefined tensor.
Tensor input(const NamedTensors& inputs, const std::string& name);

/// Throws UsageError unless `inputs` has `required`, and otherwise only names from `optional`.
void expect_inputs(const NamedTensors& inputs, const std::string& required,
                   const std::set<std::string>& optional);

/// Mean cross-entropy over the labels that are not -100. Undefined if `labels` is.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

/// What a model of text needs to know to make batches.
struct Text {
  std::int64_t vocabulary = 0;
  std::optional<std::int64_t> padding;
  std::int64_t longest = INT32_MAX;

  /// Reads vocab_size and pad_token_id, given their defaults.
  static Text read(Config& config, std::int64_t vocabulary, std::optional<std::int64_t> padding);

  /// input_ids, attention_mask and labels, which are the inputs again or a sequence of their own.
  [[nodiscard]] NamedTensors batch(std::uint64_t seed, bool separate_labels) const;
};

/// A decoder that predicts the next token.
template <class Body>
class CausalLm : public Model {
 public:
  Output forward(const NamedTensors& inputs) override {
    expect_inputs(inputs, "input_ids", {"attention_mask", "labels"});
    const Tensor logits =
        call(head_, call(body_, input(inputs, "input_ids"), input(inputs, "attention_mask")));
    const Tensor labels = input(inputs, "labels");
    if (!labels.defined()) return {{}, logits};
    return {cross_entropy(logits.slice(1, 0, -1), labels.slice(1, 1)), logits};
  }

  [[nodiscard]] NamedTensors batch(std::uint64_t seed) const override {
    return body_->text.batch(seed, /*separate_labels=*/false);
  }

 protected:
  /// `body` is a child already. It has the members `text` and `tokens`, its Embedding.
  void add_head(Child<Body> body, bool tied) {
    body_ = std::move(body);
    const Embedding* tokens = body_->tokens.get();
    head_ = add<Linear>("lm_head", Linear::Options{.in = tokens->weight().size(1),
                                                   .out = body_->text.vocabulary,
                                                   .bias = false,
                                                   .tied_to = tied ? tokens : nullptr});
  }

 private:
  Child<Body> body_;
  Child<Linear> head_;
};

/// The decoder's input: the one given, or else the labels moved one place to the right.
Tensor decoder_input(const NamedTensors& inputs, std::optional<std::int64_t> start,
                     std::optional<std::int64_t> padding);

/// Runs both stacks of an encoder-decoder model, and returns the decoder's output.
template <class Stack>
Tensor encode_and_decode(const Child<Stack>& encoder, const Child<Stack>& decoder,
                         const NamedTensors& inputs, std::optional<std::int64_t> start,
                         std::optional<std::int64_t> padding) {
  expect_inputs(inputs, "input_ids",
                {"attention_mask", "labels", "decoder_input_ids", "decoder_attention_mask"});
  const Tensor mask = input(inputs, "attention_mask");
  const Tensor memory = call(encoder, input(inputs, "input_ids"), mask, Context{});
  return call(decoder, decoder_input(inputs, start, padding),
              input(inputs, "decoder_attention_mask"),
              Context{.memory = memory, .memory_bias = mask_bias(memory, mask, /*causal=*/false)});
}

/// Reads one tensor of a safetensors file, in its stored dtype.
Tensor read_tensor(const StoredTensor& stored);

/// Copies a transformers checkpoint into `model`, in the model's dtype. As in transformers, tied
/// weights with different stored values are untied. Throws UsageError, and changes nothing, if a
/// tensor is missing, left over or of another shape.
void load_weights(Model& model, const std::filesystem::path& path);

}  // namespace gradparity::zoo
