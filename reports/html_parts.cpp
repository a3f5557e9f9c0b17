#include "reports/html_parts.h"

#include <fmt/core.h>

#include <algorithm>

#include "page_assets.h"
#include "reports/text.h"

namespace gradparity::html {

std::string escape(std::string_view text) {
  std::string out;
  for (const char c : printable(text)) {
    if (c == '<' || c == '>' || c == '&' || c == '"' || c == '\'') {
      out += fmt::format("&#{};", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  return out;
}

std::string page(std::string_view title, std::string_view body, const Report& report) {
  std::string environment;
  for (const auto& [key, value] : report.environment) {
    environment += fmt::format("<li>{} <b>{}</b></li>", escape(key), escape(value));
  }
  return fmt::format(fmt::runtime(assets::page_html), fmt::arg("mark", kGeneratedMark),
                     fmt::arg("title", escape(title)), fmt::arg("style", assets::style_css),
                     fmt::arg("body", body), fmt::arg("environment", environment),
                     fmt::arg("script", assets::script_js));
}

std::string_view css_class(const CaseResult& result) {
  if (result.expectation == Expectation::known) return "known";
  return result.expectation == Expectation::unexpected_pass ? "unexpected" : name(result.status);
}

std::string_view sign(std::string_view css_class) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kSigns{
      {{"pass", "✓"},
       {"fail", "✕"},
       {"error", "!"},
       {"inconclusive", "?"},
       {"known", "k"},
       {"unexpected", "u"}}};
  for (const auto& [known, sign] : kSigns) {
    if (known == css_class) return sign;
  }
  return "–";
}

std::string badge(std::string_view css_class, std::string_view word) {
  return fmt::format(R"(<span class="badge {}">{} {}</span>)", css_class, sign(css_class), word);
}

std::string badge(const CaseResult& result) {
  std::string word(name(result.status));
  if (result.expectation == Expectation::known) word = "known " + word;
  if (result.expectation == Expectation::unexpected_pass) word = "unexpected pass";
  return badge(css_class(result), word);
}

std::string anchor(const Mode& mode) {
  std::string id = label(mode);
  std::ranges::replace(id, '/', '_');
  return id;
}

}  // namespace gradparity::html
