#pragma once

#include <gradparity/check.h>
#include <gradparity/subject.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>

namespace gradparity::detail {

class CaseTest : public ::testing::Test {
 public:
  explicit CaseTest(std::function<void()> body) : body_(std::move(body)) {}
  void TestBody() override { body_(); }

 private:
  std::function<void()> body_;
};

inline bool register_tests(const char* subject, CallSite site,
                           const std::map<std::string, std::string>& axes = {}) {
  const auto add = [&](const std::string& name, const std::function<void()>& body) {
    ::testing::RegisterTest(subject, name.c_str(), nullptr, nullptr, site.file, site.line,
                            [body]() -> ::testing::Test* { return new CaseTest(body); });
  };
  try {
    for (const std::string& label : mode_labels(axes)) {
      std::string name = label;
      std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
      add(name, [=] {
        const Checked checked = check_case(
            subject, label, {"--gtest_filter=" + std::string(subject) + "." + name}, axes);
        if (checked.outcome == Checked::Outcome::skipped) GTEST_SKIP() << checked.text;
        if (checked.outcome == Checked::Outcome::failed) {
          ADD_FAILURE_AT(site.file, site.line) << checked.text;
        }
      });
    }
  } catch (const std::exception& error) {
    // An exception here, before main(), would end the program with no test result, so add a test.
    add("axes", [site, problem = std::string(error.what())] {
      ADD_FAILURE_AT(site.file, site.line) << problem;
    });
  }
  return true;
}

inline bool register_port_test(const char* subject, CallSite site, const std::string& reference,
                               const std::vector<std::string>& flags = {}) {
  const auto body = [=] {
    const Checked checked =
        check_port(subject, reference, flags, {"--gtest_filter=" + std::string(subject) + ".port"});
    if (checked.outcome != Checked::Outcome::passed)
      ADD_FAILURE_AT(site.file, site.line) << checked.text;
  };
  ::testing::RegisterTest(subject, "port", nullptr, nullptr, site.file, site.line,
                          [body]() -> ::testing::Test* { return new CaseTest(body); });
  return true;
}

}  // namespace gradparity::detail

/// Registers one test for each case of the subject `name`. Axes may follow, as in
/// GRADPARITY_TESTS(mine, {{"precision", "fp32"}, {"step", "all"}}).
#define GRADPARITY_TESTS(name, ...)                                                               \
  [[maybe_unused]] static const bool gradparity_tests_##name =                                    \
      ::gradparity::detail::register_tests(#name,                                                 \
                                           ::gradparity::CallSite{__FILE__, __LINE__} __VA_OPT__( \
                                               , std::map<std::string, std::string>) __VA_ARGS__)

/// Registers the test `name.port`, which compares the subject with its reference. Flags may follow,
/// as in GRADPARITY_PORT_TEST(mine, "mine.py", {"--rename", "blocks=layers"}).
#define GRADPARITY_PORT_TEST(name, ...)                                                           \
  [[maybe_unused]] static const bool gradparity_port_test_##name =                                \
      ::gradparity::detail::register_port_test(#name, ::gradparity::CallSite{__FILE__, __LINE__}, \
                                               __VA_ARGS__)
