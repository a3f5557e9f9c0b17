#include <fmt/core.h>

#include <cstdlib>
#include <fstream>

#include "cases/subject.h"
#include "commands.h"
#include "conclude.h"
#include "console.h"
#include "plan.h"
#include "port/compare.h"
#include "reports/folder.h"
#include "run.h"

namespace gradparity::cli {
namespace {

namespace fs = std::filesystem;

/// A config.json that lasts for as long as this object.
class SharedConfig {
 public:
  explicit SharedConfig(const std::string& text) {
    std::string pattern = fs::temp_directory_path() / "gradparity-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr)
      throw UsageError{"cannot make a folder like " + pattern};
    file = fs::path(pattern) / "config.json";
    std::ofstream(file) << text;
  }
  SharedConfig(const SharedConfig&) = delete;
  SharedConfig& operator=(const SharedConfig&) = delete;
  ~SharedConfig() {
    std::error_code ignored;
    fs::remove_all(file.parent_path(), ignored);
  }

  fs::path file;
};

/// The model type, hub id or path after "hf:" or "native:". Empty for code of the user's own.
std::string library_name(const std::string& subject) {
  const SubjectName parsed = parse_subject(subject);
  if (parsed.source == Source::native) return parsed.place;
  if (parsed.source != Source::transformers) return "";
  return subject.starts_with("hf:") ? subject.substr(3) : subject;
}

/// Whether the port is to be built from the reference's config: it names only the same model type,
/// or it names the same file, which the reference has shrunk.
bool shares_config(const Request& port, const Request& reference,
                   const port::Evaluation& original) {
  const std::string own = library_name(port.subject);
  if (own.empty() || original.config.empty()) return false;
  if (own == original.model_type) return true;
  std::error_code ignored;
  const auto file = [&](const fs::path& path) {
    return fs::is_directory(path, ignored) ? path / "config.json" : path;
  };
  return !port.options.pretrained &&
         fs::equivalent(file(own), file(library_name(reference.subject)), ignored);
}

Request only_request(const std::string& subject, const Arguments& arguments, Hosts& hosts) {
  const std::vector<Request> requests = plan({subject}, arguments, hosts);
  if (requests.size() != 1) {
    throw UsageError{fmt::format("{} stands for {} subjects, and a port needs one{}", subject,
                                 requests.size(),
                                 requests.empty() ? "" : ", such as " + requests.front().subject)};
  }
  return requests.front();
}

/// Takes from `own` the options that only the reference's config can have.
ModelResult compare_sides(Request& own, const Request& reference, const port::Renames& rename,
                          port::Side convert, Hosts& hosts) {
  port::Sides sides{.reference = hosts.evaluator(reference), .convert = std::move(convert)};
  const port::Evaluation& original = sides.reference_survey =
      sides.reference({.task = port::Task::survey});
  Request built = own;
  std::optional<SharedConfig> config;
  if (shares_config(own, reference, original)) {
    if (library_name(own.subject) == original.model_type) own.options.size = Size::shrunk;
    built.options.size = Size::full;
    built.options.pretrained = own.options.pretrained = false;
    built.subject = (own.subject.starts_with("native:") ? "native:" : "") +
                    config.emplace(original.config).file.string();
  }
  const bool loaded = built.options.pretrained && !library_name(built.subject).empty();
  sides.port = hosts.evaluator(built);
  ModelResult model = port::compare_port(std::move(sides), rename, loaded);
  model.subject = own.subject + " against " + reference.subject;
  if (config) model.notes.emplace_back("the port is built from the reference's config");
  return model;
}

std::string reproduce_command(const Arguments& arguments) {
  std::string command = "gradparity port " + shell_word(arguments.operands.at(0));
  for (const char* flag : {"against", "rename", "convert", "batches", "size", "pretrained",
                           "trust-remote-code", "python", "seed"}) {
    if (!arguments.has(flag)) continue;
    if (arguments.flags.at(flag).empty()) command += fmt::format(" --{}", flag);
    for (const std::string& value : arguments.flags.at(flag))
      command += fmt::format(" --{} {}", flag, shell_word(value));
  }
  return command + " --no-matrix";
}

port::Side converter(const Arguments& arguments, const Options& options, Hosts& hosts) {
  if (!arguments.has("convert")) return {};
  const std::string function = arguments.text("convert");
  if (!function.contains(':'))
    throw UsageError{"--convert takes FILE.py:function, such as " + function + ":convert"};
  const Source source = parse_subject(function).source;
  if (source != Source::python && source != Source::live)
    throw UsageError{"--convert takes a Python function, as FILE.py:function"};
  return hosts.evaluator({function, {}, options});
}

int check_port(const Arguments& arguments) {
  if (!arguments.has("against")) throw UsageError{"port needs --against SUBJECT, the reference"};
  const Conclusion conclusion(arguments);
  const auto workers = static_cast<int>(arguments.integer("jobs", 0, 1, 4096));
  const port::Renames rename(arguments.has("rename") ? arguments.flags.at("rename")
                                                     : std::vector<std::string>());
  Hosts hosts(arguments.program);
  if (arguments.has("host"))
    hosts.adopt(static_cast<int>(arguments.integer("host", 0, 3, INT32_MAX)));
  Request own = only_request(arguments.operands.at(0), arguments, hosts);
  Request reference = only_request(arguments.text("against"), arguments, hosts);
  reference.modes.clear();
  if (arguments.has("no-matrix")) own.modes.clear();

  Report report = new_report(own.options);
  hosts.warm({own, reference}, report.environment);
  prepare_folder(conclusion.folder());
  const Clock::time_point start = Clock::now();
  try {
    report.models.push_back(
        compare_sides(own, reference, rename, converter(arguments, own.options, hosts), hosts));
  } catch (const port::Obstacles& obstacles) {
    print_error("the port cannot be paired with its reference:");
    std::ranges::for_each(obstacles.lines, print_error);
    return 2;
  }
  CaseResult& result = report.models.back().cases.at(0);
  result.compared = Compared::port;
  result.reproduce = reproduce_command(arguments);
  result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  if (!own.modes.empty()) {
    const std::vector<Job> jobs{{own, &hosts.parent(own)}};
    report.models.push_back(
        run_with_progress(jobs, workers > 0 ? workers : affordable_workers(jobs)).models.at(0));
  }
  return conclusion.publish(report);
}

}  // namespace

Command port_command() {
  std::vector<Flag> flags{
      {"against", "SUBJECT", "the reference, whose weights and batches both sides get"},
      {"rename", "FROM=TO", "turn a part of the port's names into the reference's; repeatable"},
      {"convert", "FILE.py:FUNCTION", "a function from the reference's state dict to the port's"},
      {"host", "FD", "for the Python API and GoogleTest: the socket of a host that holds a model"},
      {"no-matrix", "", "only compare the two, and leave out the port's checkpointing cases"},
      {"jobs", "N", "workers for those cases (default: as cores and memory allow)"}};
  for (const auto& more : {plan_flags(), Conclusion::flags()})
    flags.insert(flags.end(), more.begin(), more.end());
  return {"port",
          "SUBJECT --against SUBJECT",
          "Check that a port trains like its reference",
          1,
          1,
          flags,
          check_port};
}

}  // namespace gradparity::cli
