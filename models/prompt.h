#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "models/sizes.h"

namespace gradparity::models {

/// What a position of a prompt holds. The first four are the values of `mm_token_type_ids`.
enum class TokenType { kText, kImage, kVideo, kAudio, kPadding };

/// A batch of token sequences, row after row.
struct Prompt {
  int64_t length = 0;
  std::vector<int64_t> ids;
  std::vector<TokenType> types;
};

/// `count` random tokens, none of which the config gives a special meaning.
std::vector<int64_t> plain_tokens(const Json& config, const Sizes& sizes, int64_t count,
                                  std::mt19937_64& random);

/// Rows of text that end in the end token, the last of them padded. Each has a run of placeholders
/// for each of the sizes "image_tokens", "video_tokens" and "audio_tokens" that is above zero.
Prompt make_prompt(const Json& config, const Sizes& sizes, std::mt19937_64& random);

}  // namespace gradparity::models
