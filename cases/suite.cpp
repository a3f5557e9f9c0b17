#include "cases/suite.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "cases/deepspeed.h"
#include "cases/json_file.h"
#include "cases/planning.h"
#include "cases/subject.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

constexpr size_t kNestingLimit = 8;
constexpr size_t kRequestLimit = 100'000;

Axes read_axes(const Json& entry, Axes axes) {
  for (const AxisHelp& help : axis_help()) {
    const auto given = entry.find(help.axis);
    if (!given) continue;
    const std::string list = given->comma_list();
    if (list.empty()) given->refuse("expected a value, such as " + help.defaults);
    given->located([&] { expand({{help.axis, list}}); });
    axes[help.axis] = list;
  }
  return axes;
}

std::string from_folder(const fs::path& folder, const std::string& path) {
  const char* home = std::getenv("HOME");
  if (home != nullptr && path.starts_with("~/")) return home + path.substr(1);
  const fs::path joined = folder / path;
  // If "link" is a symlink, "link/.." is not the folder that contains it.
  std::error_code absent;
  const fs::path whole = fs::absolute(joined, absent);
  const bool same =
      fs::weakly_canonical(whole, absent) == fs::weakly_canonical(whole.lexically_normal(), absent);
  return same ? joined.lexically_normal() : joined;
}

/// Names of the hub, the zoo, the registry and Python modules stay as they are.
std::string subject_from(const fs::path& folder, const std::string& subject) {
  if (subject.starts_with(kCommandPrefix)) return subject;
  constexpr std::string_view kNative = "native:";
  if (subject.starts_with(kNative) &&
      (subject.ends_with(".json") || subject.find('/') != subject.npos)) {
    return std::string(kNative) + from_folder(folder, subject.substr(kNative.size()));
  }
  const std::string moved = from_folder(folder, subject);
  const std::string place = subject.substr(0, subject.rfind(':'));
  std::error_code absent;
  const bool is_path = fs::exists(moved, absent) || place == subject || place.ends_with(".py");
  return is_path ? moved : subject;
}

Options read_options(const Json& entry, const fs::path& folder, Options options) {
  if (const auto given = entry.find("device")) options.device = given->named<Device>();
  if (const auto given = entry.find("size")) options.size = given->named<Size>();
  if (const auto given = entry.find("pretrained")) options.pretrained = given->boolean();
  if (const auto given = entry.find("seed")) options.seed = given->integer(0, UINT32_MAX);
  if (const auto given = entry.find("ranks")) options.ranks = given->integer(1, 64);
  if (const auto given = entry.find("batches")) options.batches = given->integer(1, kMostBatches);
  if (const auto given = entry.find("compile-backend")) options.compile_backend = given->text();
  if (const auto given = entry.find("timeout")) {
    options.timeout = given->number();
    if (!std::isfinite(options.timeout) || options.timeout <= 0) {
      given->refuse("expected a finite number of seconds above 0");
    }
  }
  if (const auto given = entry.find("python")) {
    // A bare name is looked for on the PATH, as a shell does.
    const fs::path python = given->text();
    options.python = python.has_parent_path() ? fs::absolute(from_folder(folder, python)) : python;
  }
  if (const auto given = entry.find("deepspeed-config")) {
    options.deepspeed_config = from_folder(folder, given->text());
    options.deepspeed_json =
        given->located([&] { return read_deepspeed_config(options.deepspeed_config); });
  }
  return options;
}

/// A command is a line for the shell or a list of arguments, and runs in the suite's folder.
Request read_command(const Json& entry, const fs::path& folder, Options options) {
  entry.allow_keys({"command", "steps", "seed", "timeout", "note"});
  options = read_options(entry, folder, options);
  if (const auto given = entry.find("steps"))
    options.steps = static_cast<int>(given->integer(2, kMostBatches));
  const Json command = entry.at("command");
  std::vector<std::string> words;
  for (const Json& word : command.is_list() ? command.items() : std::vector<Json>())
    words.push_back(word.text());
  std::string subject =
      command.is_list() ? command_subject(words) : std::string(kCommandPrefix) + command.text();
  command.located([&] { return parse_subject(subject); });
  if (const fs::path place = fs::proximate(folder.empty() ? "." : folder); place != ".") {
    subject.insert(kCommandPrefix.size(), "cd " + shell_word(place) + " && ");
  }
  return requests_for(subject, {}, options).front();
}

void add_suite(std::vector<Request>& requests, const fs::path& path, const Axes& axes,
               const Options& options, size_t depth);

void add_entry(std::vector<Request>& requests, const Json& entry, const fs::path& folder, Axes axes,
               Options options, size_t depth) {
  if (!entry.is_text()) {
    if (entry.find("command")) return requests.push_back(read_command(entry, folder, options));
    if (const auto given = entry.find("trust-remote-code")) {
      given->refuse("a file cannot allow code from a hub: give --trust-remote-code");
    }
    entry.allow_keys(with_axis_keys({"subject", "command", "note", "device", "size", "pretrained",
                                     "seed", "ranks", "batches", "timeout", "python",
                                     "deepspeed-config", "compile-backend"}));
    axes = read_axes(entry, axes);
    options = read_options(entry, folder, options);
  }
  const Json named = entry.is_text() ? entry : entry.at("subject");
  if (named.text().empty()) named.refuse("the subject is empty");
  const std::string subject = subject_from(folder, named.text());
  if (named.located([&] { return parse_subject(subject); }).source != Source::suite) {
    for (Request& request : entry.located([&] { return requests_for(subject, axes, options); })) {
      requests.push_back(std::move(request));
    }
  } else if (depth < kNestingLimit) {
    add_suite(requests, subject, axes, options, depth + 1);
  } else {
    named.refuse(fmt::format("suites are nested more than {} deep: does one name itself?", depth));
  }
  if (requests.size() > kRequestLimit) {
    entry.refuse(fmt::format("the suite has more than {} subjects", kRequestLimit));
  }
}

void add_suite(std::vector<Request>& requests, const fs::path& path, const Axes& axes,
               const Options& options, size_t depth) {
  const Json document = Json::read(path);
  if (!document.is_list()) {
    document.allow_schema(kSuiteSchema);
    document.allow_keys({"$schema", "schema", "subjects"});
  }
  const Json list = document.is_list() ? document : document.at("subjects");
  const std::vector<Json> entries = list.items();
  if (entries.empty()) list.refuse("the suite has no subject");
  for (const Json& entry : entries) {
    add_entry(requests, entry, path.parent_path(), axes, options, depth);
  }
}

}  // namespace

std::vector<Request> read_suite(const fs::path& path, const Axes& axes, const Options& options) {
  std::vector<Request> requests;
  add_suite(requests, path, axes, options, 0);
  return requests;
}

std::vector<std::string> with_axis_keys(std::vector<std::string> keys) {
  for (const AxisHelp& help : axis_help()) keys.push_back(help.axis);
  return keys;
}

std::vector<Mode> read_modes(const Json& entry) {
  const Axes axes = read_axes(entry, {});
  return entry.located([&] { return expand(axes); });
}

}  // namespace gradparity
