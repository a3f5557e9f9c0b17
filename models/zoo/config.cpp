#include "zoo/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "cases/error.h"
#include "cases/json_file.h"
#include "models/config_file.h"
#include "models/shrink.h"

namespace gradparity::zoo {
namespace {

using Value = nlohmann::json;

// Any config may have these. They describe the file, choose a kernel or steer generation.
const std::set<std::string_view> inert_everywhere{"_attn_implementation",
                                                  "_attn_implementation_autoset",
                                                  "_commit_hash",
                                                  "_name_or_path",
                                                  "_num_labels",
                                                  "attn_implementation",
                                                  "bad_words_ids",
                                                  "begin_suppress_tokens",
                                                  "bos_token_id",
                                                  "chunk_size_feed_forward",
                                                  "decoder_start_token_id",
                                                  "diversity_penalty",
                                                  "do_sample",
                                                  "dtype",
                                                  "early_stopping",
                                                  "encoder_no_repeat_ngram_size",
                                                  "eos_token_id",
                                                  "exponential_decay_length_penalty",
                                                  "finetuning_task",
                                                  "force_bos_token_to_be_generated",
                                                  "forced_bos_token_id",
                                                  "forced_eos_token_id",
                                                  "gradient_checkpointing",
                                                  "id2label",
                                                  "label2id",
                                                  "length_penalty",
                                                  "max_length",
                                                  "min_length",
                                                  "no_repeat_ngram_size",
                                                  "num_beam_groups",
                                                  "num_beams",
                                                  "num_labels",
                                                  "num_return_sequences",
                                                  "output_attentions",
                                                  "output_hidden_states",
                                                  "output_past",
                                                  "output_scores",
                                                  "pad_token_id",
                                                  "prefix",
                                                  "remove_invalid_values",
                                                  "repetition_penalty",
                                                  "return_dict",
                                                  "return_dict_in_generate",
                                                  "sep_token_id",
                                                  "suppress_tokens",
                                                  "task_specific_params",
                                                  "temperature",
                                                  "tf_legacy_loss",
                                                  "tokenizer_class",
                                                  "top_k",
                                                  "top_p",
                                                  "torch_dtype",
                                                  "transformers.js_config",
                                                  "transformers_version",
                                                  "typical_p",
                                                  "use_bfloat16",
                                                  "use_cache"};

bool is_whole(const Value& value, double least) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= least && number <= INT32_MAX && number == std::floor(number);
}

}  // namespace

struct Config::State {
  Value options;
  std::string origin;
  std::set<std::string> read;

  [[nodiscard]] const Value* find(const std::string& key) const {
    std::string path = "/" + key;
    std::ranges::replace(path, '.', '/');
    const Value::json_pointer pointer(path);
    return options.contains(pointer) ? &options.at(pointer) : nullptr;
  }

  const Value* take(const std::string& key) {
    read.insert(key);
    const Value* value = find(key);
    return value == nullptr || value->is_null() ? nullptr : value;
  }

  void list_unread(const Value& object, const std::string& prefix,
                   std::vector<std::string>& unread) const {
    for (const auto& item : object.items()) {
      const std::string key = prefix + item.key();
      if (item.value().is_null() || read.contains(key) || inert_everywhere.contains(key)) continue;
      if (item.value().is_object()) {
        list_unread(item.value(), key + ".", unread);
      } else {
        unread.push_back(key);
      }
    }
  }
};

Config::Config(std::unique_ptr<State> state) : state_(std::move(state)) {}
Config::Config(Config&&) noexcept = default;
Config& Config::operator=(Config&&) noexcept = default;
Config::~Config() = default;

Config Config::parse(std::string_view text, std::string origin) {
  Value options;
  try {
    options = Value::parse(text);
  } catch (const Value::exception& error) {
    throw UsageError(fmt::format("{} is not JSON: {}", origin, error.what()));
  }
  if (!options.is_object()) throw UsageError(fmt::format("{} is not a JSON object", origin));
  return Config(std::make_unique<State>(State{std::move(options), std::move(origin)}));
}

Config Config::read(const std::filesystem::path& path) {
  const auto file = is_directory(path) ? path / "config.json" : path;
  models::read_config(file);  // Only to validate: the keys that it drops must be refused here.
  return Config(std::make_unique<State>(State{Json::read(file).value(), file.string()}));
}

Config Config::with(std::string_view changes) const {
  Value options = state_->options;
  options.update(parse(changes).state_->options);
  return Config(std::make_unique<State>(State{std::move(options), state_->origin}));
}

std::string Config::json() const { return state_->options.dump(); }

std::string Config::shrink() { return models::shrink(state_->options, models::Origin::kUser); }

bool Config::contains(const std::string& key) const {
  const Value* value = state_->find(key);
  return value != nullptr && !value->is_null();
}

std::int64_t Config::size(const std::string& key, std::int64_t fallback) {
  const Value* value = state_->take(key);
  if (value == nullptr) return fallback;
  if (!is_whole(*value, 1)) refuse(key, "but must be a whole number from 1 to 2^31 - 1");
  return value->get<std::int64_t>();
}

double Config::number(const std::string& key, double fallback) {
  const Value* value = state_->take(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || *value <= 0) refuse(key, "but must be a number above zero");
  return value->get<double>();
}

double Config::required_number(const std::string& key) {
  if (!contains(key)) refuse(key, "but is needed");
  return number(key, 0);
}

double Config::probability(const std::string& key, double fallback) {
  const Value* value = state_->take(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || *value < 0 || *value > 1) refuse(key, "but must be from 0 to 1");
  return value->get<double>();
}

bool Config::flag(const std::string& key, bool fallback) {
  const Value* value = state_->take(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "but must be true or false");
  return value->get<bool>();
}

std::string Config::text(const std::string& key, const std::string& fallback) {
  const Value* value = state_->take(key);
  if (value == nullptr) return fallback;
  if (!value->is_string()) refuse(key, "but must be a string");
  return value->get<std::string>();
}

std::array<std::int64_t, 2> Config::area(const std::string& key, std::int64_t fallback) {
  const Value* value = state_->take(key);
  if (value == nullptr || !value->is_array()) return {size(key, fallback), size(key, fallback)};
  if (value->size() != 2) refuse(key, "but must be one size or two");
  return {size(key + ".0", fallback), size(key + ".1", fallback)};
}

std::int64_t Config::count(const std::string& key, std::int64_t fallback) {
  const Value* value = state_->take(key);
  if (value == nullptr) return fallback;
  if (!value->is_structured()) refuse(key, "but must be a list or an object");
  return static_cast<std::int64_t>(value->size());
}

std::optional<std::int64_t> Config::token(const std::string& key,
                                          std::optional<std::int64_t> fallback,
                                          std::int64_t vocabulary) {
  std::optional<std::int64_t> token = state_->find(key) == nullptr ? fallback : std::nullopt;
  if (const Value* value = state_->take(key)) {
    if (!is_whole(*value, INT32_MIN)) refuse(key, "but must be a whole number");
    token = value->get<std::int64_t>();
  }
  if (token && *token < 0) *token += vocabulary;  // Counted from the end, as in nn.Embedding.
  if (token && (*token < 0 || *token >= vocabulary)) {
    refuse(key, fmt::format("which is outside the vocabulary of {}", vocabulary));
  }
  return token;
}

std::int64_t Config::heads(const std::string& key, std::int64_t fallback, std::int64_t width) {
  const std::int64_t heads = size(key, fallback);
  if (width % heads != 0) refuse(key, fmt::format("but must divide {}", width));
  return heads;
}

void Config::only(const std::string& key, std::string_view implemented) {
  const Value* value = state_->take(key);
  if (value != nullptr && *value != Value::parse(implemented)) {
    refuse(key, fmt::format("but the native model implements only {}", implemented));
  }
}

void Config::inert(std::initializer_list<const char*> keys) {
  state_->read.insert(keys.begin(), keys.end());
}

void Config::refuse_unread() const {
  std::vector<std::string> unread;
  state_->list_unread(state_->options, "", unread);
  if (unread.empty()) return;
  throw UsageError(fmt::format("{}: the native model does not implement {}", state_->origin,
                               fmt::join(unread, ", ")));
}

void Config::refuse(const std::string& key, const std::string& problem) const {
  const Value* value = state_->find(key);
  throw UsageError(fmt::format("{}: {} is {}, {}", state_->origin, key,
                               value == nullptr ? "not set" : value->dump(), problem));
}

}  // namespace gradparity::zoo
