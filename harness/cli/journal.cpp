// The first line of the file is a small report with the environment and a digest of the plan. Each
// other one is a report of one case, or a line of the record of dependencies.

#include "journal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <ranges>
#include <sstream>

#include "dependencies/access_filter.h"
#include "dependencies/digests.h"
#include "reports/diff.h"
#include "reports/files.h"
#include "reports/report_json.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPlan = "subjects, modes or options";

std::string contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(text).str();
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

Unfinished read_unfinished(const fs::path& folder) {
  // A killed run may have left the last line incomplete.
  std::string text = contents(folder / kProgressFile);
  text.erase(text.rfind('\n') + 1);
  Unfinished run{.bytes = text.size()};
  std::istringstream lines(std::move(text));
  std::string line;
  std::getline(lines, line);
  run.environment = report_from_json(line).environment;
  while (std::getline(lines, line)) {
    if (run.record.add_line(line)) continue;
    Report record = report_from_json(line);
    // What cut the run short, such as a full disk, may have caused an error just before.
    if (record.models.empty() || record.models[0].cases.at(0).status == Status::error) continue;
    ModelResult& model = run.models[std::stoul(record.environment.at("request"))];
    std::vector<CaseResult> cases = std::move(model.cases);
    cases.push_back(record.models[0].cases.at(0));
    model = std::move(record.models[0]);
    model.cases = std::move(cases);
  }
  return run;
}

Journal::Journal(const fs::path& folder, const std::vector<Request>& requests,
                 std::map<std::string, std::string> environment, Inspectors& inspectors,
                 bool resume)
    : requests_(requests),
      inspectors_(inspectors),
      path_(folder / kProgressFile),
      models_(requests.size()) {
  for (const Request& request : requests) keys_.push_back(inspectors.key(request));
  environment[kPlan] = text_digest(join(keys_, " "));
  claim_file(path_);
  claim_file(folder / kDependencyFile);
  if (resume && fs::exists(path_)) {
    recover(environment);
  } else {
    replace_file(path_, line_of({environment}));
  }
  fs::remove(folder / kDependencyFile);
  file_ = Fd(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), path_.c_str());
}

void Journal::recover(const std::map<std::string, std::string>& environment) {
  Unfinished run = read_unfinished(path_.parent_path());
  for (const EnvironmentChange& change : environment_changes({run.environment}, {environment})) {
    refuse(change.key == kPlan
               ? fmt::format("the unfinished run had other {}", kPlan)
               : fmt::format("{} was {} and is now {}", change.key, change.before, change.after));
  }
  for (auto& [request, model] : run.models) models_.at(request) = std::move(model);
  record_ = std::move(run.record);
  refuse_edits();
  fs::resize_file(path_, run.bytes);
}

void Journal::refuse_edits() {
  std::set<std::string> checked;
  for (size_t request = 0; request < requests_.size(); ++request) {
    const auto entry = record_.entries().find(keys_[request]);
    if (entry == record_.entries().end()) continue;
    for (const std::string& group : entry->second.groups) {
      if (!checked.insert(group).second) continue;
      for (const Dependency& dependency : record_.group(group)) {
        if (const auto edit = inspectors_.of(requests_[request]).edit(dependency)) refuse(*edit);
      }
    }
  }
}

void Journal::append(const std::string& lines) {
  for (size_t done = 0; done < lines.size();) {
    const ssize_t written = write(file_.get(), lines.data() + done, lines.size() - done);
    if (written < 0) {
      throw UsageError{fmt::format("cannot write {}: {}; make room, and add --resume",
                                   path_.string(), std::strerror(errno))};
    }
    done += written;
  }
}

std::vector<Dependency> Journal::add_accesses(size_t request, const std::vector<Access>& accesses,
                                              Inspector::Time start) {
  std::vector<Dependency> found = inspectors_.of(requests_[request]).dependencies(accesses, start);
  if (!found.empty()) record_.add_entry(keys_[request], {{record_.add_group(found)}});
  append(record_.take_new_lines());
  return found;
}

void Journal::add_parent(size_t request, const WarmParent& parent) {
  Parent& known = parents_[&parent];
  if (known.accesses < parent.accesses().size()) {
    std::vector<Access> fresh(std::from_range,
                              parent.accesses() | std::views::drop(known.accesses));
    known.accesses = parent.accesses().size();
    known.groups.insert(record_.add_group(
        inspectors_.of(requests_[request])
            .dependencies(shared_accesses(std::move(fresh), named_files(requests_)),
                          parent.started())));
  }
  record_.add_entry(keys_[request], {.groups = known.groups, .versions = parent.versions()});
  append(record_.take_new_lines());
}

void Journal::add_result(size_t request, const ModelResult& model, const CaseResult& result) {
  ModelResult own{model.subject, model.model_class, model.parameters, model.notes,
                  model.output,  {result},          model.config};
  append(line_of({{{"request", std::to_string(request)}}, {own}}));
  std::vector<CaseResult>& earlier = models_.at(request).cases;
  earlier.push_back(result);
  own.cases = std::move(earlier);
  models_.at(request) = std::move(own);
}

void Journal::add_earlier(size_t request, const ModelResult& model,
                          const DependencyRecord& record) {
  record_.add_from(record, keys_[request]);
  append(record_.take_new_lines());
  for (const CaseResult& result : model.cases) add_result(request, model, result);
}

void Journal::finish(const std::vector<ModelResult>& models) {
  for (size_t request = 0; request < models.size(); ++request) {
    // A subject with no entry has not been run, so nothing is known of it.
    if (record_.entries().contains(keys_[request]))
      record_.add_entry(keys_[request], {.results = results_digest(models[request])});
  }
  record_.write(path_.parent_path());
  fs::remove(path_);
}

}  // namespace gradparity::cli
