#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cases/request.h"
#include "port/runner.h"
#include "schedule/scheduler.h"

namespace gradparity::cli {

/// Where a shell would find it, as an absolute path. Nothing need exist there.
std::filesystem::path find_program(const std::string& name);

/// The folder of the Python package, whose bin/ holds this program.
std::filesystem::path package_folder();
/// The program that runs subjects in C++.
std::filesystem::path native_host();

/// Hosts may have different versions of one library, which are then all listed.
void add_versions(std::map<std::string, std::string>& environment,
                  const std::map<std::string, std::string>& versions);

/// The argument with which this program becomes the warm parent of training commands.
inline constexpr const char* kServeCommands = "--serve-commands";

/// Starts a warm parent for each kind of host that a run needs, when it is first needed.
class Hosts {
 public:
  /// `program` is argv[0], beside which the default interpreter is sought.
  explicit Hosts(std::string program) : program_(std::move(program)) {}

  WarmParent& parent(const Request& request);

  /// Takes the running host at the other end of `socket` as the parent of live subjects.
  void adopt(int socket) { live_ = std::make_unique<WarmParent>(Fd(socket, "--host")); }

  /// Ends each warm parent that imported one of these files, since its forks would run old code.
  void restart_if_loaded(const std::vector<std::string>& files);

  [[nodiscard]] std::string interpreter(const Options& options) const;
  static bool has_native();

  /// Has each parent load what its requests need. Adds the libraries' versions to `environment`.
  void warm(const std::vector<Request>& requests, std::map<std::string, std::string>& environment);

  /// For `gradparity port`. It runs on the CPU, whichever device the request names.
  port::Side evaluator(Request request);

 private:
  [[nodiscard]] Launch launch(const Request& request) const;

  std::string program_;
  std::map<Launch, std::unique_ptr<WarmParent>> parents_;
  std::unique_ptr<WarmParent> live_;
};

}  // namespace gradparity::cli
