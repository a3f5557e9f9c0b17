#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace gradparity::zoo {

/// A transformers config.json that notes which options were read, so that the others can be
/// refused. "a.b" names a key of a nested object. A getter gives `fallback` for an absent or null
/// option, and throws UsageError for a value of the wrong kind.
class Config {
 public:
  /// `origin` names the text in error messages.
  static Config parse(std::string_view text, std::string origin = "config");
  /// Reads a file, or the config.json in a folder.
  static Config read(const std::filesystem::path& path);

  /// A copy with nothing read yet, and with the options of the JSON object `changes`.
  [[nodiscard]] Config with(std::string_view changes) const;
  [[nodiscard]] std::string json() const;
  /// Makes the model tiny, by the rules for transformers subjects. Gives a note of what was done.
  std::string shrink();

  /// Whether the option is there and not null. This does not count as reading it.
  [[nodiscard]] bool contains(const std::string& key) const;

  /// A whole number above zero.
  std::int64_t size(const std::string& key, std::int64_t fallback);
  /// A number above zero.
  double number(const std::string& key, double fallback);
  double required_number(const std::string& key);
  double probability(const std::string& key, double fallback);
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, const std::string& fallback);
  /// Height and width, written as one size or two.
  std::array<std::int64_t, 2> area(const std::string& key, std::int64_t fallback);
  /// The number of entries in a list or object.
  std::int64_t count(const std::string& key, std::int64_t fallback);
  /// A token of the vocabulary. Here null means that there is none.
  std::optional<std::int64_t> token(const std::string& key, std::optional<std::int64_t> fallback,
                                    std::int64_t vocabulary);
  /// A number of attention heads that divides `width`.
  std::int64_t heads(const std::string& key, std::int64_t fallback, std::int64_t width);

  /// Refuses every value of the option but `implemented`, which is JSON text.
  void only(const std::string& key, std::string_view implemented);
  /// Accepts options that cannot change the loss, the logits or a gradient of this model.
  void inert(std::initializer_list<const char*> keys);
  /// Refuses the options that nothing has read.
  void refuse_unread() const;
  /// Throws "ORIGIN: KEY is VALUE, PROBLEM".
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;

  Config(Config&&) noexcept;
  Config& operator=(Config&&) noexcept;
  ~Config();

 private:
  struct State;
  explicit Config(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace gradparity::zoo
