#include "port/readings.h"

#include <algorithm>
#include <cmath>

#include "recording/thresholds.h"

namespace gradparity::port {

Reading best_reading(Reading first, const std::function<double(Reading&)>& error,
                     std::vector<std::string>& obstacles) {
  using namespace thresholds;
  const auto agrees = [](double found) { return found <= kFloat32Remainder; };
  if (first.questions.empty()) return first;
  double count = 1;
  for (const auto& [key, question] : first.questions) count *= question.options;
  std::vector<std::pair<double, Reading>> tried;
  Reading reading = first;
  do {
    tried.emplace_back(error(reading), reading);
    if (agrees(tried.back().first)) return reading;
  } while (count <= kMostReadings && reading.next());

  auto [least, best] = std::ranges::min(tried, {}, [](const auto& each) { return each.first; });
  // If the port runs in none of the ways, the comparison will say why.
  if (std::isinf(least)) return first;
  for (auto& [key, question] : best.questions) {
    const bool has_rival = std::ranges::any_of(tried, [&](const auto& other) {
      return other.second.questions.at(key).answer != question.answer &&
             other.first < kDecisiveReading * least;
    });
    if (!has_rival && count <= kMostReadings) continue;
    if (!question.obstacle.empty()) obstacles.push_back(question.obstacle);
    const bool first_runs = std::ranges::any_of(tried, [&](const auto& other) {
      return other.second.questions.at(key).answer == 0 && !std::isinf(other.first);
    });
    if (first_runs) question.answer = 0;
  }
  return best;
}

}  // namespace gradparity::port
