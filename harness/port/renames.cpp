#include "port/renames.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <memory>

#include "cases/error.h"

namespace gradparity::port {
namespace {

void check_syntax(const RE2& regex, const std::string& rule) {
  if (regex.ok()) return;
  std::string cause = regex.error();
  if (RE2::FullMatch(regex.error_arg(), R"(\(\?[=!<].*)")) {
    cause = "lookahead and lookbehind are not supported; match the text, and keep it with $1 or $&";
  } else if (RE2::FullMatch(regex.error_arg(), R"(\\[1-9])")) {
    cause = fmt::format("backreferences such as {} are not supported", regex.error_arg());
  }
  throw UsageError{
      fmt::format("--rename '{}': not a regular expression in RE2's syntax: {}", rule, cause)};
}

/// Replaces the first match of `from`. `to` has the `$` forms of std::regex_replace, which RE2's
/// own Replace lacks, and its backslashes are literal.
std::string replace_first(const std::string& name, const RE2& from, re2::StringPiece to) {
  const int count = 1 + from.NumberOfCapturingGroups();
  std::vector<re2::StringPiece> groups(count);
  if (!from.Match(name, 0, name.size(), RE2::UNANCHORED, groups.data(), count)) return name;
  const std::string before(name.data(), groups[0].data());
  const std::string after = name.substr(before.size() + groups[0].size());

  static const RE2 next_form(R"((?s)(.*?)\$([$&`']|\d\d?))", RE2::Latin1);
  std::string result = before;
  for (std::string literal, form; RE2::Consume(&to, next_form, &literal, &form);) {
    result += literal;
    if (form == "$") {
      result += '$';
    } else if (form == "`") {
      result += before;
    } else if (form == "'") {
      result += after;
    } else if (const int group = form == "&" ? 0 : std::stoi(form); group < count) {
      result += std::string(groups[group]);
    }
  }
  return result + std::string(to) + after;
}

}  // namespace

Renames::Renames(const std::vector<std::string>& rules) {
  for (const std::string& text : rules) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0) {
      throw UsageError{
          fmt::format("--rename needs FROM=TO, such as blocks=model.layers, not '{}'", text)};
    }
    const std::string pattern = text.substr(0, equals);
    // FROM is checked alone first, so that an error quotes only what the user wrote.
    check_syntax(RE2(pattern, RE2::Quiet), text);
    const auto from = std::make_shared<const RE2>("\\b(?:" + pattern + ")\\b", RE2::Quiet);
    check_syntax(*from, text);
    rules_.push_back({text, [from, to = text.substr(equals + 1)](const std::string& name) {
                        return replace_first(name, *from, to);
                      }});
  }
}

std::string Renames::operator()(std::string name) const {
  for (const Rule& rule : rules_) name = rule.apply(name);
  return name;
}

std::vector<std::string> Renames::unused(std::vector<std::string> names) const {
  std::vector<std::string> found;
  for (const Rule& rule : rules_) {
    const std::vector<std::string> before = names;
    for (std::string& name : names) name = rule.apply(name);
    if (names == before) found.push_back(rule.text);
  }
  return found;
}

}  // namespace gradparity::port
