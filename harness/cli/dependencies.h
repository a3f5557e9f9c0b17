#pragma once

#include <map>
#include <string>
#include <vector>

#include "dependencies/inspector.h"
#include "hosts.h"

namespace gradparity::cli {

/// The files that a request names itself, as opposed to those that its code reads.
std::vector<std::string> named_files(const Request& request);
std::vector<std::string> named_files(const std::vector<Request>& requests);

/// An Inspector for each interpreter. They last through all runs of --watch, and so read a file
/// again only if it was saved.
class Inspectors {
 public:
  explicit Inspectors(const Hosts& hosts) : hosts_(hosts) {}

  Inspector& of(const Request& request);

  /// Equal for requests that ask for the same work, wherever the project lies.
  std::string key(const Request& request);

  /// What a request depends on before any of its code has run.
  std::vector<Access> first_accesses(const Request& request);

 private:
  [[nodiscard]] std::filesystem::path interpreter(const Request& request) const;

  const Hosts& hosts_;
  std::map<std::string, Inspector> by_option_;
};

}  // namespace gradparity::cli
