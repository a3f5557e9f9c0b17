#include "models/formula.h"

#include <fmt/core.h>

#include <algorithm>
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

Size arithmetic(char op, Size a, Size b) {
  if (!a || !b) return {};
  if (op == '+') return *a + *b;
  if (op == '-') return *a - *b;
  if (op == '*') return *a * *b;
  if (*b == 0) return {};
  return *a / *b;
}

/// Evaluates a formula by recursive descent, with a method for each level of precedence.
class Parser {
 public:
  Parser(std::string_view formula, const Lookup& lookup) : formula_(formula), lookup_(lookup) {}

  /// Reads `a or b or ...`, and then the character `end`.
  Size expression(char end) {
    Size value = sum();
    while (peek() != end) {
      if (word() != "or") malformed();
      const Size fallback = sum();
      if (!value) value = fallback;
    }
    ++at_;
    return value;
  }

 private:
  /// Reads a left-associative chain of the operators `ops`, whose operands `next` reads.
  Size chain(std::string_view ops, Size (Parser::*next)()) {
    Size value = (this->*next)();
    while (ops.find(peek()) != std::string_view::npos) {
      const char op = formula_[at_++];
      value = arithmetic(op, value, (this->*next)());
    }
    return value;
  }

  Size sum() { return chain("+-", &Parser::product); }
  Size product() { return chain("*/", &Parser::operand); }

  Size operand() {
    if (accept('(')) return expression(')');
    const std::string name = word();
    if (name.empty() || name == "or") malformed();
    if (name == "min" && accept('(')) {
      const Size a = expression(',');
      const Size b = expression(')');
      if (a && b) return std::min(a, b);
      return a ? a : b;
    }
    return is_digit(name[0]) ? std::stoll(name) : lookup_(name);
  }

  /// Skips spaces and returns the next character, or NUL at the end.
  char peek() {
    while (at_ < formula_.size() && formula_[at_] == ' ') ++at_;
    return at_ < formula_.size() ? formula_[at_] : '\0';
  }

  bool accept(char c) {
    if (peek() != c) return false;
    ++at_;
    return true;
  }

  std::string word() {
    std::string text;
    while (at_ < formula_.size() && in_word(formula_[at_])) text += formula_[at_++];
    return text;
  }

  [[noreturn]] void malformed() const {
    throw std::invalid_argument(fmt::format("malformed formula '{}' at {}", formula_, at_));
  }

  std::string_view formula_;
  const Lookup& lookup_;
  size_t at_ = 0;
};

}  // namespace

Size evaluate(std::string_view formula, const Lookup& lookup) {
  return Parser(formula, lookup).expression('\0');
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
