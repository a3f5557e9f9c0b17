// Each line of the file is a small report. The first has the environment and a digest of the plan;
// each other one has digests of files, or one case.

#include "journal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "cases/shard.h"
#include "cases/subject.h"
#include "reports/diff.h"
#include "reports/files.h"
#include "reports/report_json.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPlan = "subjects, modes or options";
constexpr uintmax_t kLargestHashed = uintmax_t{64} << 20;

std::string contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(text).str();
}

/// Weight files are identified by size and mtime, since hashing them would take minutes.
std::string file_digest(const fs::path& path) {
  std::error_code absent;
  const uintmax_t size = fs::file_size(path, absent);
  if (absent) return "absent";
  if (size <= kLargestHashed) return stable_digest(contents(path));
  return fmt::format("{} {}", size, fs::last_write_time(path).time_since_epoch().count());
}

std::string plan_digest(const std::vector<Request>& requests) {
  std::string commands;
  for (Request request : requests) {
    request.options.timeout = Options{}.timeout;
    commands += request.subject;
    for (const Mode& mode : request.modes) {
      commands += label(mode) + reproduce(request.subject, mode, request.options);
    }
  }
  return stable_digest(commands);
}

std::string line_of(const Report& record) {
  std::string line = to_json(record);
  std::erase(line, '\n');
  return line + '\n';
}

[[noreturn]] void refuse(const std::string& change) {
  throw UsageError{fmt::format("cannot resume: {}; run again without --resume", change)};
}

}  // namespace

std::vector<std::string> named_files(const std::vector<Request>& requests) {
  std::vector<std::string> files;
  std::error_code ignored;
  const auto add = [&](const fs::path& path) {
    if (fs::is_regular_file(path, ignored)) files.push_back(fs::absolute(path).lexically_normal());
  };
  for (const Request& request : requests) {
    const fs::path place = parse_subject(request.subject).place;
    add(place);
    add(request.options.deepspeed_config);
    for (const fs::path& inner : fs::directory_iterator(place, ignored)) {
      if (inner.filename() == "config.json" || inner.extension() == ".safetensors") add(inner);
    }
  }
  return files;
}

Journal::Journal(const fs::path& folder, const std::vector<Request>& requests,
                 std::map<std::string, std::string> environment, bool resume)
    : path_(folder / "progress.jsonl"), models_(requests.size()) {
  environment[kPlan] = plan_digest(requests);
  claim_file(path_);
  if (resume && fs::exists(path_)) {
    recover(environment);
  } else {
    replace_file(path_, line_of({environment}));
  }
  file_ = Fd(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), path_.c_str());
  add_sources(named_files(requests));
}

void Journal::recover(const std::map<std::string, std::string>& environment) {
  // A killed run may have left the last line incomplete.
  std::string text = contents(path_);
  text.erase(text.rfind('\n') + 1);
  std::istringstream lines(text);
  std::string line;
  std::getline(lines, line);
  for (const EnvironmentChange& change :
       environment_changes(report_from_json(line), {environment})) {
    refuse(change.key == kPlan
               ? fmt::format("the unfinished run had other {}", kPlan)
               : fmt::format("{} was {} and is now {}", change.key, change.before, change.after));
  }
  while (std::getline(lines, line)) {
    Report record = report_from_json(line);
    if (record.models.empty()) {
      digests_.merge(record.environment);
      continue;
    }
    // What cut the run short, such as a full disk, may have caused an error just before.
    if (record.models[0].cases.at(0).status == Status::error) continue;
    ModelResult& model = models_.at(std::stoul(record.environment.at("request")));
    std::vector<CaseResult> cases = std::move(model.cases);
    cases.push_back(record.models[0].cases.at(0));
    model = std::move(record.models[0]);
    model.cases = std::move(cases);
  }
  for (const auto& [file, digest] : digests_) {
    if (file_digest(file) != digest) refuse(file + " has changed");
  }
  fs::resize_file(path_, text.size());
}

void Journal::append(const Report& record) {
  const std::string line = line_of(record);
  for (size_t done = 0; done < line.size();) {
    const ssize_t written = write(file_.get(), line.data() + done, line.size() - done);
    if (written < 0) {
      throw UsageError{fmt::format("cannot write {}: {}; make room, and add --resume",
                                   path_.string(), std::strerror(errno))};
    }
    done += written;
  }
}

void Journal::add_sources(const std::vector<std::string>& files) {
  Report record;
  for (const std::string& file : files) {
    if (!digests_.contains(file)) record.environment[file] = digests_[file] = file_digest(file);
  }
  if (!record.environment.empty()) append(record);
}

void Journal::add_result(size_t request, const ModelResult& model, const CaseResult& result) {
  ModelResult own{model.subject, model.model_class, model.parameters, model.notes,
                  model.output,  {result},          model.config};
  append({{{"request", std::to_string(request)}}, {own}});
  std::vector<CaseResult>& earlier = models_.at(request).cases;
  earlier.push_back(result);
  own.cases = std::move(earlier);
  models_.at(request) = std::move(own);
}

void Journal::remove() const { fs::remove(path_); }

}  // namespace gradparity::cli
