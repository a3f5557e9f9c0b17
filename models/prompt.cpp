#include "models/prompt.h"

#include <set>
#include <stdexcept>

#include "models/numbers.h"

namespace gradparity::models {
namespace {

void append(Prompt& prompt, Size id, TokenType type, int64_t count = 1) {
  if (!id) return;
  prompt.ids.insert(prompt.ids.end(), count, *id);
  prompt.types.insert(prompt.types.end(), count, type);
}

void append_medium(Prompt& prompt, const Sizes& sizes, const std::string& medium, TokenType type) {
  const int64_t count = sizes.find(medium + "_tokens").value_or(0);
  if (count <= 0) return;
  append(prompt, sizes.find(medium + "_open"), TokenType::kText);
  append(prompt, sizes(medium + "_placeholder"), type, count);
  append(prompt, sizes.find(medium + "_close"), TokenType::kText);
}

}  // namespace

std::vector<int64_t> plain_tokens(const Json& config, const Sizes& sizes, int64_t count,
                                  std::mt19937_64& random) {
  const std::set<int64_t> special = special_tokens(config);
  std::vector<int64_t> plain;
  // Models hard-code the first few ids, and real vocabularies end in reserved ones.
  const int64_t end = sizes("min(vocabulary, 1000)");
  for (int64_t id = sizes("min(4, vocabulary / 2)"); id < end; ++id) {
    if (!special.contains(id)) plain.push_back(id);
  }
  if (plain.empty()) throw std::runtime_error("the vocabulary has only special tokens");
  std::vector<int64_t> tokens(count);
  for (int64_t& token : tokens) token = plain[random() % plain.size()];
  return tokens;
}

Prompt make_prompt(const Json& config, const Sizes& sizes, std::mt19937_64& random) {
  const int64_t rows = sizes("batch");
  const int64_t words = sizes("words");
  const auto valid_token = [&](const char* name) {
    const Size id = sizes.find(name);
    return id >= 0 && id < sizes("vocabulary") ? id : std::nullopt;
  };
  const std::vector<int64_t> text = plain_tokens(config, sizes, rows * words, random);
  Prompt prompt;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t padding = row == rows - 1 ? sizes("padding") : 0;
    for (int64_t i = 0; i < words - padding; ++i) {
      int64_t token = text[row * words + i];
      if (i + 1 == words - padding) token = valid_token("end").value_or(token);
      append(prompt, token, TokenType::kText);
      if (i != 0) continue;
      append_medium(prompt, sizes, "image", TokenType::kImage);
      append_medium(prompt, sizes, "video", TokenType::kVideo);
      append_medium(prompt, sizes, "audio", TokenType::kAudio);
    }
    append(prompt, valid_token("pad").value_or(0), TokenType::kPadding, padding);
  }
  prompt.length = std::ssize(prompt.ids) / rows;
  return prompt;
}

}  // namespace gradparity::models
