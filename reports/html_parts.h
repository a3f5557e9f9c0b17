#pragma once

#include <string>
#include <string_view>

#include "reports/result.h"

namespace gradparity::html {

/// Users' text, safe as an element's content and in a quoted attribute.
std::string escape(std::string_view text);

/// A whole document from page/page.html. `body` is markup; `title` is text.
std::string page(std::string_view title, std::string_view body, const Report& report);

/// The CSS class of a case: its status, "known" or "unexpected".
std::string_view css_class(const CaseResult& result);

/// A symbol that identifies the class without colour.
std::string_view sign(std::string_view css_class);

/// A sign and a word.
std::string badge(std::string_view css_class, std::string_view word);
std::string badge(const CaseResult& result);

/// The id of a case on its model's page.
std::string anchor(const Mode& mode);

/// For each case with a difference or a missing gradient, bars by layer on a logarithmic scale.
std::string error_plot(const ModelResult& model);

/// Bars of the memory held by the control and by each variant.
std::string memory_plot(const ModelResult& model);

}  // namespace gradparity::html
