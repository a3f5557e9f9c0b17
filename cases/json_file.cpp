#include "cases/json_file.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

namespace gradparity {

using Value = nlohmann::json;

struct Json::Document {
  std::string file;
  Value root;
};

namespace {

constexpr size_t npos = std::string_view::npos;
constexpr std::array<std::string_view, 3> kNonFinite{"NaN", "Infinity", "-Infinity"};

/// The length of the string or comment that `rest` starts with; 1 for anything else.
size_t token_size(std::string_view rest) {
  size_t last = 0;
  if (rest.starts_with("//")) {
    last = rest.find_first_of("\r\n");
  } else if (rest.starts_with("/*")) {
    last = rest.find("*/", 2);
    if (last != npos) ++last;
  } else if (rest.front() == '"') {
    for (last = 1; last < rest.size() && rest[last] != '"';) last += rest[last] == '\\' ? 2 : 1;
  }
  return last < rest.size() ? last + 1 : rest.size();
}

/// The parser has no NaN or Infinity, so they pass through it as strings that start with a NUL.
std::string quote_non_finite(std::string_view text) {
  if (text.find("NaN") == npos && text.find("Infinity") == npos) return std::string(text);
  std::string out;
  while (!text.empty()) {
    const auto* word =
        std::ranges::find_if(kNonFinite, [&](auto literal) { return text.starts_with(literal); });
    const bool found = word != kNonFinite.end();
    const std::string_view token = found ? *word : text.substr(0, token_size(text));
    if (found) out += "\"\\u0000";
    out += token;
    if (found) out += '"';
    text.remove_prefix(token.size());
  }
  return out;
}

std::string syntax_error(std::string_view text, size_t byte, std::string_view cause) {
  const size_t at = std::min(text.size(), std::max<size_t>(byte, 1) - 1);
  const std::string_view before = text.substr(0, at);
  const size_t previous = before.find_last_not_of(" \t\r\n");
  if (const size_t dash = cause.find(" - "); dash != npos) cause.remove_prefix(dash + 3);
  cause = cause.substr(0, cause.find("; last read"));
  if (previous != npos && text[previous] == ',' && text.find_first_of("]}", at) == at) {
    cause = "JSON allows no comma before a closing bracket";
  }
  return fmt::format("line {}: not valid JSON: {}", std::ranges::count(before, '\n') + 1, cause);
}

/// Builds a document from the parser's events, and throws UsageError at the first fault. The
/// parser's own callbacks could check as much, but take twice as long on a large report.
class Builder {
 public:
  Builder(std::string_view text, Value& root) : text_(text), next_(&root) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*as_written*/) { return add(value); }
  bool binary(const Value::binary_t& value) { return add(value); }
  bool string(const std::string& text) {
    const bool quoted = text.starts_with('\0') && std::ranges::contains(kNonFinite, text.substr(1));
    return quoted ? add(std::stod(text.substr(1))) : add(text);
  }
  bool start_object(size_t /*size*/) { return open(Value::value_t::object); }
  bool start_array(size_t /*size*/) { return open(Value::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(const std::string& key) {
    const auto [member, fresh] = open_.back()->get_ref<Value::object_t&>().try_emplace(key);
    if (!fresh) {
      throw UsageError{fmt::format("the key {} is given twice in one object", json_string(key))};
    }
    next_ = &member->second;
    return true;
  }
  bool parse_error(size_t byte, const std::string& /*token*/, const Value::exception& error) {
    if (dynamic_cast<const Value::out_of_range*>(&error) != nullptr) {
      throw UsageError{syntax_error(text_, byte, "a number is too large")};
    }
    throw UsageError{syntax_error(text_, byte, error.what())};
  }

 private:
  bool add(Value value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    next_->swap(value);
    return true;
  }
  bool open(Value::value_t type) {
    if (std::ssize(open_) == kJsonDepthLimit) {
      throw UsageError{fmt::format("nested more than {} levels deep", kJsonDepthLimit)};
    }
    add(type);
    open_.push_back(next_);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  Value* next_;
  std::vector<Value*> open_;
};

/// The JSON path from `from` to `target`. It is computed only to report an error.
std::optional<std::string> place(const Value& from, const Value* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& member : from.items()) {
    if (const auto rest = place(member.value(), target)) {
      return (from.is_array() ? '[' + member.key() + ']' : '.' + member.key()) + *rest;
    }
  }
  return std::nullopt;
}

}  // namespace

Json Json::parse(std::string_view text, const std::string& file) {
  const auto refusal = [&](std::string_view cause) {
    return UsageError{fmt::format("{}: {}", file, cause)};
  };
  if (text.find_first_not_of(" \t\r\n") == npos) throw refusal("the file is empty");
  if (text.find('\0') != npos) throw refusal("not UTF-8 text (UTF-16?): save it as UTF-8");

  const std::string strict = quote_non_finite(text);
  const auto document = std::make_shared<Document>(Document{file, {}});
  Builder builder(strict, document->root);
  try {
    Value::sax_parse(strict, &builder, Value::input_format_t::json, /*strict=*/true,
                     /*ignore_comments=*/true);
  } catch (const UsageError& error) {
    throw refusal(error.what());
  }
  return {document, document->root};
}

Json Json::read(const std::filesystem::path& path, size_t size_limit) {
  return parse(read_text(path, size_limit), path.string());
}

std::string read_text(const std::filesystem::path& path, size_t size_limit) {
  const auto refusal = [&](std::string_view cause) {
    return UsageError{fmt::format("cannot read {}: {}", path.string(), cause)};
  };
  const std::string too_large = fmt::format("it is larger than {} MiB", size_limit >> 20);
  std::error_code sizeless;  // A pipe has no size, and is measured as it is read.
  if (std::filesystem::file_size(path, sizeless) > size_limit && !sizeless) {
    throw refusal(too_large);
  }
  std::ifstream in(path, std::ios::binary);
  std::string text;
  for (std::array<char, 1 << 16> chunk{}; in;) {
    in.read(chunk.data(), chunk.size());
    text.append(chunk.data(), in.gcount());
    if (text.size() > size_limit) throw refusal(too_large);
  }
  if (!in.eof()) throw refusal(std::strerror(errno));
  return text;
}

bool Json::is_text() const { return value_->is_string(); }
bool Json::is_list() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

std::string Json::text() const {
  expect(is_text(), "a text in quotes");
  return value_->get<std::string>();
}

bool Json::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double Json::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

int64_t Json::integer(int64_t least, int64_t most) const {
  expect(value_->is_number() && std::trunc(number()) == number(), "a whole number");
  const bool fits = value_->is_number_unsigned()
                        ? value_->get<uint64_t>() <= INT64_MAX
                        : value_->is_number_integer() || std::abs(number()) < 0x1p63;
  const int64_t whole = fits ? value_->get<int64_t>() : 0;
  if (!fits || whole < least || whole > most) {
    expect(false, fmt::format("a whole number from {} to {}", least, most));
  }
  return whole;
}

std::string Json::comma_list() const {
  if (!is_list()) return text();
  std::string list;
  for (const Json& item : items()) list += (list.empty() ? "" : ",") + item.text();
  return list;
}

std::vector<Json> Json::items() const {
  expect(is_list(), "a list");
  std::vector<Json> all;
  for (const Value& item : *value_) all.push_back({document_, item});
  return all;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  expect(is_object(), "an object");
  std::vector<std::pair<std::string, Json>> all;
  for (const auto& item : value_->items())
    all.emplace_back(item.key(), Json{document_, item.value()});
  return all;
}

Json Json::at(std::string_view key) const {
  if (auto found = find(key)) return std::move(*found);
  refuse(fmt::format("the key '{}' is missing", key));
}

std::optional<Json> Json::find(std::string_view key) const {
  expect(is_object(), "an object");
  const auto found = value_->find(std::string(key));
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return Json{document_, *found};
}

void Json::allow_keys(const std::vector<std::string>& keys) const {
  for (const auto& [key, member] : members()) {
    if (!std::ranges::contains(keys, key)) refuse(unknown("key", key, keys).what());
  }
}

void Json::allow_schema(int newest) const {
  const auto schema = find("schema");
  if (!schema || schema->integer(1, INT32_MAX) <= newest) return;
  refuse(fmt::format("it has schema {}, and this gradparity reads up to {}: upgrade gradparity",
                     schema->integer(), newest));
}

void Json::refuse(std::string_view cause) const {
  std::string where = place(document_->root, value_).value_or("");
  if (where.starts_with('.')) where.erase(0, 1);
  throw UsageError{
      fmt::format("{}: {}{}{}", document_->file, where, where.empty() ? "" : ": ", cause)};
}

void Json::expect(bool holds, std::string_view what) const {
  if (holds) return;
  std::string found = is_list() ? "a list" : "an object";
  if (value_->is_primitive()) found = valid_utf8(value_->dump().substr(0, 60));
  if (value_->is_number_float()) found = fmt::format("{}", value_->get<double>());
  refuse(fmt::format("expected {}, found {}", what, found));
}

std::vector<JsonComment> json_comments(std::string_view text) {
  std::vector<JsonComment> comments;
  int depth = 0;
  size_t closed = 0;
  bool same_line = false;  // The comment is on the line on which the last item ends.
  while (!text.empty()) {
    const std::string_view token = text.substr(0, token_size(text));
    text.remove_prefix(token.size());
    if (token.starts_with('/')) {
      const size_t item = depth < 2 ? npos : closed - (same_line ? 1 : 0);
      comments.push_back({item, std::string(token.substr(0, token.find_last_not_of("\r\n") + 1))});
    }
    if (token == "{" || token == "[") ++depth;
    if (depth > 2 || token.ends_with('\n') || token.ends_with('\r')) same_line = false;
    if ((token == "}" || token == "]") && --depth == 2) {
      ++closed;
      same_line = true;
    }
  }
  return comments;
}

std::string json_string(std::string_view text) {
  return Value(text).dump(-1, ' ', false, Value::error_handler_t::replace);
}

std::string valid_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  return Value::parse(json_string(text));
}

}  // namespace gradparity
