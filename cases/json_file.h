#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cases/names.h"

namespace gradparity {

inline constexpr size_t kJsonSizeLimit = size_t{64} << 20;
inline constexpr int kJsonDepthLimit = 100;

/// One value of a JSON document. Every accessor throws a UsageError that names the file, the place
/// and the cause: "suite.json: subjects[2].seed: expected a whole number, found 1.5".
class Json {
 public:
  /// Takes JSON as people save it: with a byte-order mark, CRLF, comments, and the NaN and Infinity
  /// that Python writes. A key that is given twice is an error, since one value would be lost.
  static Json parse(std::string_view text, const std::string& file);
  static Json read(const std::filesystem::path& path, size_t size_limit = kJsonSizeLimit);

  bool is_text() const;
  bool is_list() const;
  bool is_object() const;

  std::string text() const;
  bool boolean() const;
  double number() const;
  /// Also when it is written as 5e7 or 2.0.
  int64_t integer(int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  /// A text, or a list of texts joined by commas: the two ways to write an axis.
  std::string comma_list() const;
  template <Named Enum>
  Enum named() const {
    const std::string typed = text();
    return located([&] { return gradparity::parse<Enum>(typed); });
  }

  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;
  Json at(std::string_view key) const;
  /// Nothing if the key is absent or null.
  std::optional<Json> find(std::string_view key) const;
  /// Refuses every other key, and names the nearest of these.
  void allow_keys(const std::vector<std::string>& keys) const;
  /// Refuses a document whose "schema" is newer than the one that this release reads.
  void allow_schema(int newest) const;

  [[noreturn]] void refuse(std::string_view cause) const;
  /// Calls `act`, and adds this value's location to any UsageError that it throws.
  template <class Act>
  auto located(Act&& act) const -> decltype(act()) {
    try {
      return act();
    } catch (const UsageError& error) {
      refuse(error.what());
    }
  }

  /// Lives as long as any Json of its document.
  const nlohmann::json& value() const { return *value_; }

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const nlohmann::json& value)
      : document_(std::move(document)), value_(&value) {}
  void expect(bool holds, std::string_view what) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
};

/// The bytes of a file or pipe. Throws UsageError with the reason.
std::string read_text(const std::filesystem::path& path, size_t size_limit = kJsonSizeLimit);

/// A comment of a document that has one list of objects, with its slashes.
struct JsonComment {
  size_t item;  ///< The item that it stands above, in or beside; past the last if there is none.
  std::string text;
};
std::vector<JsonComment> json_comments(std::string_view text);

/// `text` in quotes, as JSON writes it.
std::string json_string(std::string_view text);

/// `text` with U+FFFD in place of the bytes that are not UTF-8.
std::string valid_utf8(std::string_view text);

}  // namespace gradparity
