#include "arguments.h"

#include <fmt/core.h>

#include <boost/program_options.hpp>
#include <charconv>
#include <cmath>
#include <sstream>
#include <utility>

#include "cases/error.h"

namespace gradparity::cli {
namespace {

namespace po = boost::program_options;

po::options_description described(const Command& command) {
  po::options_description all("Options", 100, 60);
  for (const Flag& flag : command.flags) {
    if (flag.value.empty()) {
      all.add_options()(flag.name.c_str(), flag.help.c_str());
    } else {
      all.add_options()(flag.name.c_str(), po::value<std::string>()->value_name(flag.value),
                        flag.help.c_str());
    }
  }
  all.add_options()("help,h", "show this help");
  return all;
}

std::vector<po::option> rest_as_operands(std::vector<std::string>& words) {
  std::vector<po::option> operands;
  if (words.front().starts_with('-')) return operands;
  for (const std::string& word : std::exchange(words, {}))
    operands.emplace_back("", std::vector{word});
  return operands;
}

template <class Number>
bool read_number(const std::string& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size();
}

}  // namespace

std::string Arguments::text(const std::string& flag, const std::string& otherwise) const {
  return has(flag) ? flags.at(flag).back() : otherwise;
}

int64_t Arguments::integer(const std::string& flag, int64_t otherwise, int64_t least,
                           int64_t most) const {
  int64_t number = otherwise;
  if (has(flag) && (!read_number(text(flag), number) || number < least || number > most)) {
    throw UsageError{fmt::format("--{} needs a whole number from {} to {}, not '{}'", flag, least,
                                 most, text(flag))};
  }
  return number;
}

double Arguments::seconds(const std::string& flag, double otherwise) const {
  double number = otherwise;
  if (has(flag) && (!read_number(text(flag), number) || !std::isfinite(number) || number <= 0)) {
    throw UsageError{
        fmt::format("--{} needs a number of seconds above 0, not '{}'", flag, text(flag))};
  }
  return number;
}

Arguments parse_arguments(const Command& command, const std::vector<std::string>& words) {
  const po::options_description known = described(command);
  Arguments arguments;
  try {
    const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    po::command_line_parser parser(words);
    if (command.takes_a_command) parser.extra_style_parser(rest_as_operands);
    for (const po::option& option : parser.options(known).style(style).run().options) {
      auto& values =
          option.string_key.empty() ? arguments.operands : arguments.flags[option.string_key];
      values.insert(values.end(), option.value.begin(), option.value.end());
      if (!option.string_key.empty() && !option.value.empty() &&
          option.value[0].starts_with("--")) {
        throw UsageError{fmt::format("--{} needs a value", option.string_key)};
      }
    }
  } catch (const po::unknown_option& error) {
    std::vector<std::string> names{"--help"};
    for (const Flag& flag : command.flags) names.push_back("--" + flag.name);
    const std::string typed = error.get_option_name();
    throw unknown("option", typed.substr(0, typed.find('=')), names);
  } catch (const po::error& error) {
    throw UsageError{error.what()};
  }
  const size_t count = arguments.operands.size();
  if (!arguments.has("help") && (count < command.least_operands || count > command.most_operands)) {
    throw UsageError{fmt::format("{}: the usage is gradparity {} {}",
                                 count < command.least_operands
                                     ? "too few arguments"
                                     : fmt::format("unexpected '{}'", arguments.operands.back()),
                                 command.name, command.operands)};
  }
  return arguments;
}

std::string help(const Command& command) {
  std::ostringstream text;
  text << fmt::format("Usage: gradparity {} {}\n\n{}.\n\n", command.name, command.operands,
                      command.summary)
       << described(command);
  return text.str();
}

}  // namespace gradparity::cli
