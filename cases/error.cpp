#include "cases/error.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <limits>

namespace gradparity {
namespace {

bool same_letter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

/// Edit distance, in which swapping two neighbours is one edit.
size_t edits(std::string_view a, std::string_view b) {
  std::vector table(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& cell = table[i][j];
      if (i == 0 || j == 0) {
        cell = i + j;
        continue;
      }
      cell = std::min({table[i - 1][j] + 1, table[i][j - 1] + 1,
                       table[i - 1][j - 1] + (same_letter(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1])) {
        cell = std::min(cell, table[i - 2][j - 2] + 1);
      }
    }
  }
  return table.back().back();
}

}  // namespace

std::string nearest(std::string_view typed, const std::vector<std::string>& choices) {
  typed = typed.substr(0, 200);
  std::string best;
  std::pair fewest{std::numeric_limits<size_t>::max(), size_t{0}};
  for (const std::string& choice : choices) {
    // On a tie the longer choice wins: a dropped letter is the commonest slip.
    const std::pair score{edits(typed, choice), std::numeric_limits<size_t>::max() - choice.size()};
    if (score < fewest) {
      fewest = score;
      best = choice;
    }
  }
  return best;
}

UsageError unknown(std::string_view what, std::string_view typed,
                   const std::vector<std::string>& choices) {
  std::string message = fmt::format("unknown {} '{}'", what, typed);
  if (!choices.empty()) message += fmt::format(": did you mean '{}'?", nearest(typed, choices));
  return UsageError{message};
}

}  // namespace gradparity
