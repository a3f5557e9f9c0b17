#include "console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "reports/terminal.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

constexpr size_t kBarWidth = 24;
constexpr const char* kClearLine = "\r\x1b[K";

bool is_terminal(int fd) {
  const char* term = std::getenv("TERM");
  return isatty(fd) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

}  // namespace

void print_error(const std::string& message) noexcept {
  std::fprintf(stderr, "gradparity: %s\n", one_line(message).c_str());
}

bool wants_colour() { return is_terminal(STDOUT_FILENO) && std::getenv("NO_COLOR") == nullptr; }

ProgressDisplay::ProgressDisplay(size_t total)
    : total_(total), bar_(is_terminal(STDERR_FILENO) && std::getenv("CI") == nullptr) {
  if (bar_) draw("");
}

ProgressDisplay::~ProgressDisplay() {
  if (bar_) std::fputs(kClearLine, stderr);
}

void ProgressDisplay::add(const std::string& subject, const CaseResult& result) {
  ++done_;
  failed_ += result.status == Status::fail ? 1 : 0;
  if (bar_) {
    draw(subject);
  } else {
    std::fprintf(stderr, "[%zu/%zu] %s\n", done_, total_, case_line(subject, result).c_str());
  }
}

void ProgressDisplay::show_activity(const std::string& text) const {
  if (bar_) return draw(text);
  std::fprintf(stderr, "[%zu/%zu] %s\n", done_, total_, text.c_str());
}

void ProgressDisplay::draw(const std::string& subject) const {
  winsize window{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  const size_t filled = total_ == 0 ? 0 : kBarWidth * done_ / total_;
  const std::string line =
      fmt::format("[{:<{}}] {}/{} cases, {} failed  {}", std::string(filled, '#'), kBarWidth, done_,
                  total_, failed_, one_line(subject));
  // A line that wraps could not be redrawn.
  fmt::print(stderr, "{}{:.{}}", kClearLine, line, window.ws_col > 1 ? window.ws_col - 1 : 79);
}

}  // namespace gradparity::cli
