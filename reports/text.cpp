#include "reports/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "cases/json_file.h"

namespace gradparity {
namespace {

constexpr size_t kColumns = 100;

/// The first character of valid UTF-8, and the bytes that it takes.
std::pair<char32_t, size_t> first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const size_t size = std::countl_one(lead);
  if (size == 0) return {lead, 1};
  char32_t code = lead & (0x7fU >> size);
  for (const unsigned char next : text.substr(1, size - 1)) code = code << 6 | (next & 0x3fU);
  return {code, size};
}

/// Controls, the marks that break or reorder a line, and the two codes that XML forbids.
bool is_control_character(char32_t c) {
  return (c < 0x20 && c != '\n' && c != '\t') || (c >= 0x7f && c <= 0x9f) ||
         (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069) || c == 0xfffe || c == 0xffff;
}

size_t colour_code_size(std::string_view text) {
  if (!text.starts_with("\x1b[")) return 0;
  const size_t end = text.find_first_not_of("0123456789;", 2);
  return end != std::string_view::npos && text[end] == 'm' ? end + 1 : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = valid_utf8(text);
  std::string out;
  out.reserve(valid.size());
  for (std::string_view rest = valid; !rest.empty();) {
    auto [code, size] = first_character(rest);
    if (!is_control_character(code)) {
      out += rest.substr(0, size);
    } else if (const size_t colour = colour_code_size(rest)) {
      size = colour;
    } else if (code == '\r') {
      if (!rest.starts_with("\r\n")) out += '\n';
    } else {
      const auto number = static_cast<uint32_t>(code);
      out += code < 0x100 ? fmt::format("\\x{:02x}", number) : fmt::format("\\u{:04x}", number);
    }
    rest.remove_prefix(size);
  }
  return out;
}

std::string one_line(std::string_view text, size_t limit) {
  std::string out;
  for (const char c : printable(text)) {
    if (c != ' ' && c != '\n' && c != '\t') {
      out += c;
    } else if (!out.empty() && out.back() != ' ') {
      out += ' ';
    }
  }
  if (out.ends_with(' ')) out.pop_back();
  if (out.size() <= limit) return out;
  while (limit > 0 && (out[limit] & 0xc0) == 0x80) --limit;
  return out.substr(0, limit) + "...";
}

std::string paragraph(std::string_view lead, std::string_view text) {
  const size_t available = kColumns - std::min(lead.size(), kColumns / 2);
  std::string out;
  for (const std::string& line : lines_of(printable(text))) {
    for (std::string_view rest = line; !rest.empty();) {
      size_t end = rest.size() > available ? rest.rfind(' ', available) : rest.size();
      if (end == std::string_view::npos) end = std::min(rest.find(' '), rest.size());
      out += out.empty() ? std::string(lead) : std::string(lead.size(), ' ');
      out.append(rest.substr(0, end)) += '\n';
      rest.remove_prefix(std::min(rest.find_first_not_of(' ', end), rest.size()));
    }
  }
  return out.empty() && !one_line(lead).empty() ? std::string(lead) + '\n' : out;
}

std::string tail(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  text.remove_prefix(text.size() - limit);
  if (const size_t end = text.find('\n'); end < text.size() / 2) text.remove_prefix(end + 1);
  return "...\n" + std::string(text);
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    lines.emplace_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
  }
  return lines;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string out;
  for (size_t i = 0; i < parts.size(); ++i) out.append(i == 0 ? "" : separator) += parts[i];
  return out;
}

void add_new(std::vector<std::string>& list, const std::vector<std::string>& more) {
  for (const std::string& item : more) {
    if (!std::ranges::contains(list, item)) list.push_back(item);
  }
}

std::string reproduce_line(std::string_view command, const std::string& indent) {
  if (command.empty()) return "";
  return indent + "reproduce: " + join(lines_of(printable(command)), "\\n") + '\n';
}

std::string some_of(const std::vector<std::string>& names, size_t shown) {
  if (names.size() <= shown + 1) return join(names, ", ");
  const std::vector first(names.begin(), names.begin() + static_cast<ptrdiff_t>(shown));
  return fmt::format("{} and {} more", join(first, ", "), names.size() - shown);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string byte_size(int64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.{}f} {}", size, unit == 0 || size >= 100 ? 0 : 1, kUnits.at(unit));
}

}  // namespace gradparity
