#pragma once

// Checks a subject that is registered in this very program. <gradparity/gtest.h> is built on it.

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gradparity {
inline namespace libtorch {

/// The labels of the modes that `axes` stands for, such as {{"precision", "fp32,bf16"}}. An axis
/// that is left out takes its defaults, which for `checkpoint` include as-configured. Throws for an
/// unknown axis or value.
std::vector<std::string> mode_labels(const std::map<std::string, std::string>& axes);

struct Checked {
  enum class Outcome { passed, failed, skipped };
  Outcome outcome = Outcome::failed;
  /// The findings, or the reason why the case could not be judged.
  std::string text;
};

/// Checks one case, in a second run of this program that has touched no tensor yet. `arguments`
/// must lead that run to call check_case too, which there never returns. With the `axes` that the
/// label came from, a case that their defaults leave out for this subject is skipped.
Checked check_case(const std::string& subject, const std::string& mode_label,
                   const std::vector<std::string>& arguments,
                   const std::optional<std::map<std::string, std::string>>& axes = {});

/// Compares the subject with a reference, as `gradparity port --no-matrix` does with these `flags`.
/// The reference is a subject as that command names it, or "live:NAME" for one of this program.
/// `arguments` are as above.
Checked check_port(const std::string& subject, const std::string& reference,
                   const std::vector<std::string>& flags,
                   const std::vector<std::string>& arguments);

}  // namespace libtorch
}  // namespace gradparity
