#include "models/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "models/pattern.h"
#include "models/prompt.h"

namespace gradparity::models {
namespace {

using Integers = std::vector<int64_t>;

constexpr int64_t kIgnoredLabel = -100;

int64_t elements(const Integers& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

/// Turns recipes, which are lists of a kind and its formulas, into the values of one batch.
class BatchBuilder {
 public:
  BatchBuilder(const Json& config, const Forward& forward, uint64_t seed)
      : config_(config), sizes_(config), random_(seed) {
    for (const auto& [name, size] : forward.measured) sizes_.define(name, size);
    if (!sizes_.find("vocabulary")) return;
    // Without a padding token, a sequence classifier takes only a single unpadded row.
    if (forward.task == "SEQUENCE_CLASSIFICATION" && !sizes_.find("pad")) {
      sizes_.define("batch", 1);
      sizes_.define("padding", 0);
    }
    prompt_ = make_prompt(config, sizes_, random_);
    sizes_.define("length", prompt_.length);
  }

  [[nodiscard]] bool has(const Json& formula) const { return sizes_.find(formula).has_value(); }

  Json make(const Json& recipe) {
    if (recipe.is_object()) {
      Json fields = Json::object();
      for (const auto& [name, field] : recipe.items()) fields[name] = make(field);
      return fields;
    }
    if (!recipe.is_array()) return recipe;
    const std::string head = recipe.at(0);
    const std::string kind = head.substr(0, head.find(':'));
    if (kind == "list") {
      Json items = Json::array();
      for (int64_t i = sizes_(recipe.at(1)); i > 0; --i) items.push_back(make(recipe.at(2)));
      return items;
    }
    if (kind == "size") return sizes_(recipe.at(1));
    if (kind == "randn" || kind == "rand") {
      return {{"dtype", "float32"}, {"shape", numbers(recipe, 1)}, {"draw", kind}};
    }
    const bool has_operand = kind == "below" || kind == "repeat";
    Integers shape = numbers(recipe, has_operand ? 2 : 1);
    const Integers values = shape.empty() ? from_prompt(kind) : fill(kind, recipe[1], shape);
    if (shape.empty()) shape = {sizes_("batch"), prompt_.length};
    const std::string dtype = kind == head ? "int64" : head.substr(kind.size() + 1);
    return {{"dtype", dtype}, {"shape", shape}, {"values", values}};
  }

 private:
  [[nodiscard]] Integers numbers(const Json& formulas, size_t first) const {
    Integers result;
    for (size_t i = first; i < formulas.size(); ++i) result.push_back(sizes_(formulas[i]));
    return result;
  }

  [[nodiscard]] Integers from_prompt(const std::string& kind) const {
    if (prompt_.ids.empty()) throw std::runtime_error("the config has no vocabulary size");
    Integers values = prompt_.ids;
    for (size_t i = 0; i < values.size(); ++i) {
      const TokenType type = prompt_.types[i];
      if (kind == "prompt mask") {
        values[i] = type != TokenType::kPadding;
      } else if (kind == "prompt media") {
        values[i] = type == TokenType::kPadding ? 0 : static_cast<int64_t>(type);
      } else if (kind == "prompt labels") {
        if (type != TokenType::kText) values[i] = kIgnoredLabel;
      } else if (kind != "prompt") {
        throw std::invalid_argument("the recipe '" + kind + "' needs a shape");
      }
    }
    return values;
  }

  Integers fill(const std::string& kind, const Json& operand, const Integers& shape) {
    if (kind == "tokens") return plain_tokens(config_, sizes_, elements(shape), random_);
    Integers values(elements(shape), 1);
    if (kind == "below") {
      const int64_t end = std::max<int64_t>(sizes_(operand), 1);
      for (int64_t& value : values) value = static_cast<int64_t>(random_() % end);
    } else if (kind == "repeat") {
      const Integers cycle = numbers(operand, 0);
      for (size_t i = 0; i < values.size(); ++i) values[i] = cycle[i % cycle.size()];
    } else if (kind == "grid") {
      const int64_t side = sizes_("side");
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        values[i] = (i % 2 == 0 ? i / 2 : i / 2 / side) % side;
      }
    } else if (kind == "padded") {
      std::fill(values.end() - shape.back() / 4, values.end(), 0);
    } else if (kind != "ones") {
      throw std::invalid_argument("unknown recipe '" + kind + "'");
    }
    return values;
  }

  const Json& config_;
  Sizes sizes_;
  std::mt19937_64 random_;
  Prompt prompt_;
};

bool takes(const Forward& forward, const std::string& pattern) {
  return std::ranges::any_of(forward.arguments,
                             [&](const std::string& name) { return matches(pattern, name); });
}

bool applies(const Json& rule, const Forward& forward, const BatchBuilder& builder) {
  return (!rule.contains("task") || matches(rule["task"], forward.task)) &&
         (!rule.contains("with") || takes(forward, rule["with"])) &&
         (!rule.contains("without") || !takes(forward, rule["without"])) &&
         (!rule.contains("if") || builder.has(rule["if"]));
}

/// Whether an argument is the input of a tower that this config leaves out.
bool is_for_absent_tower(const Json& config, const std::string& argument) {
  return std::ranges::any_of(recipes().at("optional_towers"), [&](const Json& tower) {
    const auto found = config.find(tower.at("config").get<std::string>());
    return found != config.end() && found->is_null() && matches(tower.at("inputs"), argument);
  });
}

}  // namespace

std::vector<std::string> media_to_measure(const Json& config) {
  const Sizes sizes(config);
  std::vector<std::string> media;
  for (const std::string medium : {"image", "video", "audio"}) {
    if (sizes.find(medium + "_placeholder") && !sizes.find(medium + "_tokens")) {
      media.push_back(medium);
    }
  }
  return media;
}

Json make_batch(const Json& config, const Forward& forward, uint64_t seed) {
  BatchBuilder builder(config, forward, seed);
  Json chosen = particular(type_of(config), "inputs");
  for (const Json& rule : recipes().at("rules")) {
    if (!applies(rule, forward, builder)) continue;
    for (const auto& [name, recipe] : rule.at("inputs").items()) chosen.emplace(name, recipe);
  }
  Json batch = Json::object();
  for (const auto& [name, recipe] : chosen.items()) {
    // "**name" reaches the model through its **kwargs.
    const bool extra = name.starts_with("**");
    const std::string argument = name.substr(extra ? 2 : 0);
    if (recipe.is_null() || is_for_absent_tower(config, argument)) continue;
    if (extra || takes(forward, argument)) batch[argument] = builder.make(recipe);
  }
  if (batch.empty()) {
    throw std::runtime_error(fmt::format("no recipe makes any of the forward's arguments: {}",
                                         fmt::join(forward.arguments, ", ")));
  }
  return batch;
}

}  // namespace gradparity::models
