#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "dependencies.h"
#include "dependencies/record.h"
#include "schedule/scheduler.h"

namespace gradparity::cli {

/// What the journal of a run that was cut short holds.
struct Unfinished {
  std::map<std::string, std::string> environment;
  std::map<size_t, ModelResult> models;  ///< By the index of their request.
  DependencyRecord record;
  size_t bytes = 0;  ///< Of its whole lines.
};
Unfinished read_unfinished(const std::filesystem::path& folder);

/// Saves each result as its case ends, with what it depends on, so that a run that is cut short can
/// be resumed. All methods throw UsageError.
class Journal {
 public:
  /// With `resume`, takes over what an unfinished run left in `folder`, and refuses if its cases,
  /// the files that they read or the libraries were not these.
  Journal(const std::filesystem::path& folder, const std::vector<Request>& requests,
          std::map<std::string, std::string> environment, Inspectors& inspectors, bool resume);

  /// For each request, the results so far.
  [[nodiscard]] const std::vector<ModelResult>& saved() const { return models_; }

  /// For accesses that a subject's own processes made after `start`. Gives what was recorded.
  std::vector<Dependency> add_accesses(size_t request, const std::vector<Access>& accesses,
                                       Inspector::Time start);
  /// Records that a request depends on all that its warm parent has used so far.
  void add_parent(size_t request, const WarmParent& parent);
  void add_result(size_t request, const ModelResult& model, const CaseResult& result);
  void add_earlier(size_t request, const ModelResult& model, const DependencyRecord& record);

  /// Call once the report is complete. Leaves the record of dependencies in the journal's place.
  void finish(const std::vector<ModelResult>& models);

 private:
  struct Parent {
    size_t accesses = 0;  ///< How many of them `groups` stand for.
    std::set<std::string> groups;
  };

  void recover(const std::map<std::string, std::string>& environment);
  void refuse_edits();
  void append(const std::string& lines);

  const std::vector<Request>& requests_;
  Inspectors& inspectors_;
  std::filesystem::path path_;
  Fd file_;
  std::vector<std::string> keys_;
  DependencyRecord record_;
  std::map<const WarmParent*, Parent> parents_;
  std::vector<ModelResult> models_;
};

}  // namespace gradparity::cli
