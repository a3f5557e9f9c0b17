#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gradparity::port {

/// Turns the port's names of weights, modules, inputs and outputs into the reference's.
class Renames {
 public:
  /// Each rule is FROM=TO. FROM is an RE2 regular expression that matches whole parts of a dotted
  /// name, and its first match is replaced. TO may use `$1`, `$&` and `$$`. Rules apply in turn.
  /// Throws UsageError for a malformed rule.
  explicit Renames(const std::vector<std::string>& rules = {});

  [[nodiscard]] std::string operator()(std::string name) const;

  /// The rules that change none of `names`, which are most likely mistyped.
  [[nodiscard]] std::vector<std::string> unused(std::vector<std::string> names) const;

 private:
  struct Rule {
    std::string text;
    std::function<std::string(const std::string&)> apply;
  };
  std::vector<Rule> rules_;
};

}  // namespace gradparity::port
