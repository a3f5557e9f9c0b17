#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "schedule/scheduler.h"

namespace gradparity::cli {

/// Saves each result as its case ends, so that a run that is cut short can be resumed. All methods
/// throw UsageError.
class Journal {
 public:
  /// With `resume`, takes over what an unfinished run left in `folder`, and refuses if its cases,
  /// their code or the libraries were not these.
  Journal(const std::filesystem::path& folder, const std::vector<Request>& requests,
          std::map<std::string, std::string> environment, bool resume);

  /// For each request, the results so far.
  [[nodiscard]] const std::vector<ModelResult>& saved() const { return models_; }

  void add_sources(const std::vector<std::string>& files);
  void add_result(size_t request, const ModelResult& model, const CaseResult& result);

  /// Call once the report is complete.
  void remove() const;

 private:
  void recover(const std::map<std::string, std::string>& environment);
  void append(const Report& record);

  std::filesystem::path path_;
  Fd file_;
  std::map<std::string, std::string> digests_;  ///< Digests of the user's files.
  std::vector<ModelResult> models_;
};

/// The files that requests name themselves, as opposed to those that their code imports.
std::vector<std::string> named_files(const std::vector<Request>& requests);

}  // namespace gradparity::cli
