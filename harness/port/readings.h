#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace gradparity::port {

/// The questions that names and shapes leave open, such as which of two layers is the gate, and one
/// answer to each. Whatever pairs the sides asks here, and is run again for each set of answers.
class Reading {
 public:
  struct Question {
    int options = 1;
    /// What to tell the user if no answer is clearly right. If empty, the first that runs is then
    /// taken.
    std::string obstacle;
    int answer = 0;
  };

  /// From 0, which is the likeliest, to `options` - 1.
  int ask(const std::string& key, int options, const std::string& obstacle = "") {
    return questions.try_emplace(key, options, obstacle).first->second.answer;
  }

  /// Moves on to the next set of answers. False once it is back at the first.
  bool next() {
    for (auto& [key, question] : questions) {
      question.answer = (question.answer + 1) % question.options;
      if (question.answer != 0) return true;
    }
    return false;
  }

  std::map<std::string, Question> questions;
};

/// Tries the sets of answers, and gives the one for which `error(reading)`, the relative error of
/// the port's outputs, is clearly the least. Adds to `obstacles` for each question that stays open.
Reading best_reading(Reading first, const std::function<double(Reading&)>& error,
                     std::vector<std::string>& obstacles);

}  // namespace gradparity::port
