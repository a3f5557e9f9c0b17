#pragma once

#include <array>
#include <string>

#include "reports/result.h"

namespace gradparity::cli {

/// One line on standard error.
void print_error(const std::string& message) noexcept;

/// Whether standard output is a terminal that wants colour.
bool wants_colour();

/// Shows progress on standard error: a bar on a terminal, otherwise a line for each case.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(size_t total);
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();

  void add_to_total(int cases) { total_ += cases; }
  void show_activity(const std::string& text) const;
  void add(const std::string& subject, const CaseResult& result);

 private:
  void draw(const std::string& subject) const;

  size_t total_;
  size_t done_ = 0;
  size_t failed_ = 0;
  bool bar_;
};

}  // namespace gradparity::cli
