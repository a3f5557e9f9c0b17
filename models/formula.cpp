#include "models/formula.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "models/pattern.h"

namespace gradparity::models {
namespace {

bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }

bool in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '#';
}

Size combine(char op, Size a, Size b) {
  if (!a || !b) return op == '|' || op == '<' ? (a ? a : b) : std::nullopt;
  switch (op) {
    case '|':
      return a;
    case '<':
      return std::min(*a, *b);
    case '+':
      return *a + *b;
    case '-':
      return *a - *b;
    case '*':
      return *a * *b;
    default:
      return *b == 0 ? Size{} : *a / *b;
  }
}

class Parser {
 public:
  Parser(std::string_view formula, const Lookup& lookup) : formula_(formula), lookup_(lookup) {}

  Size whole() {
    const Size value = chain(0);
    expect('\0');
    return value;
  }

 private:
  static constexpr std::array<std::string_view, 4> kLevels{"|", "<", "+-", "*/"};

  char peek() {
    while (at_ < formula_.size() && formula_[at_] == ' ') ++at_;
    return at_ < formula_.size() ? formula_[at_] : '\0';
  }

  void expect(char c) {
    if (peek() != c) malformed();
    ++at_;
  }

  [[noreturn]] void malformed() const {
    throw std::invalid_argument(fmt::format("malformed formula '{}' at {}", formula_, at_));
  }

  Size chain(size_t level) {
    if (level == kLevels.size()) return operand();
    Size value = chain(level + 1);
    while (kLevels.at(level).find(peek()) != std::string_view::npos) {
      const char op = formula_[at_++];
      value = combine(op, value, chain(level + 1));
    }
    return value;
  }

  Size operand() {
    if (peek() == '(') {
      ++at_;
      const Size value = chain(0);
      expect(')');
      return value;
    }
    std::string word;
    while (at_ < formula_.size() && in_word(formula_[at_])) word += formula_[at_++];
    if (word.empty()) malformed();
    return is_digit(word[0]) ? std::stoll(word) : lookup_(word);
  }

  std::string_view formula_;
  const Lookup& lookup_;
  size_t at_ = 0;
};

}  // namespace

Size evaluate(std::string_view formula, const Lookup& lookup) {
  return Parser(formula, lookup).whole();
}

Size size_at(const Json& config, std::string_view path) {
  if (path.empty()) return config.is_number_integer() ? config.get<int64_t>() : Size{};
  const std::string step(path.substr(0, path.find('.')));
  path.remove_prefix(std::min(path.size(), step.size() + 1));
  if (step == "#") return config.is_structured() ? static_cast<int64_t>(config.size()) : Size{};
  if (step == "last" && config.is_array() && !config.empty()) return size_at(config.back(), path);
  if (!is_digit(step[0])) return config.contains(step) ? size_at(config[step], path) : Size{};
  if (!config.is_array()) return size_at(config, path);
  const size_t index = std::stoul(step);
  return index < config.size() ? size_at(config[index], path) : Size{};
}

Size evaluate_in(const Json& config, const std::string& formula) {
  return evaluate(formula, [&](const std::string& name) { return size_at(config, name); });
}

const Json* rule_for(const char* table, const std::string& key, const Json& config) {
  for (const Json& rule : shrinking().at(table)) {
    if (!matches(rule.at("keys"), key)) continue;
    if (!rule.contains("if") || evaluate_in(config, rule["if"])) return &rule;
  }
  return nullptr;
}

}  // namespace gradparity::models
