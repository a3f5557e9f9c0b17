#include "diagnosis/python_code.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>

#include "cases/json_file.h"
#include "reports/text.h"

namespace gradparity::python {
namespace {

constexpr size_t kWidth = 88;

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// Whether `name` stands in the code as the start of a dotted name or of a call.
bool uses(std::string_view code, std::string_view name) {
  for (size_t at = code.find(name); at != std::string::npos; at = code.find(name, at + 1)) {
    const char before = at == 0 ? ' ' : code[at - 1];
    if (!is_in_name(before) && before != '.' && before != '"') return true;
  }
  return false;
}

std::string substituted(std::string_view line, const Values& values) {
  const std::string_view indent = line.substr(0, line.find_first_not_of(' '));
  std::string out;
  for (size_t at = 0; at < line.size();) {
    if (line[at++] != '$') {
      out += line[at - 1];
      continue;
    }
    const size_t start = at;
    while (at < line.size() && is_in_name(line[at])) ++at;
    const std::string& value = values.at(std::string(line.substr(start, at - start)));
    for (size_t i = 0; i < value.size(); ++i) {
      out += value[i];
      if (value[i] == '\n' && value[i + 1] != '\n') out += indent;
    }
  }
  return out;
}

}  // namespace

std::string literal(std::string_view text) { return json_string(text); }

std::string literals(const std::vector<std::string>& texts) {
  std::vector<std::string> lines;
  for (const std::string& text : texts) {
    const std::string next = literal(text);
    if (lines.empty() || lines.back().size() + next.size() > kWidth) {
      lines.push_back(next);
    } else {
      lines.back() += ", " + next;
    }
  }
  if (lines.size() <= 1) return '[' + join(lines, "") + ']';
  return "[\n    " + join(lines, ",\n    ") + ",\n]";
}

std::string comment(std::string_view text) {
  std::vector<std::string> lines = lines_of(paragraph("", one_line(text)));
  for (std::string& line : lines) line.insert(0, "# ");
  return join(lines, "\n");
}

std::string submodule(const std::string& path) {
  return path.empty() ? "model" : fmt::format("model.get_submodule({})", literal(path));
}

std::string fill(std::string_view source, const Values& values) {
  const auto is_given = [&](const std::string& name) {
    const auto found = values.find(name);
    return found != values.end() && !found->second.empty();
  };
  std::istringstream lines{std::string(source)};
  std::vector<bool> conditions;
  std::string out;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("#if ")) {
      conditions.push_back(is_given(line.substr(line.rfind(' ') + 1)) !=
                           line.starts_with("#if not "));
    } else if (line == "#else") {
      conditions.back().flip();
    } else if (line == "#end") {
      conditions.pop_back();
    } else if (!std::ranges::contains(conditions, false) && !line.starts_with("##")) {
      out += substituted(line, values) + '\n';
    }
  }
  return out.substr(0, out.find_last_not_of('\n') + 1);
}

std::string imports_for(std::string_view code) {
  using Import = std::pair<std::string_view, std::string_view>;
  static constexpr auto kImports = std::to_array<Import>({
      {"collections.", "import collections"},
      {"concurrent.", "import concurrent.futures"},
      {"contextlib.", "import contextlib"},
      {"copy.copy(", "import copy"},
      {"copy.deepcopy(", "import copy"},
      {"functools.", "import functools"},
      {"gc.", "import gc"},
      {"importlib.", "import importlib.util"},
      {"itertools.", "import itertools"},
      {"os.", "import os"},
      {"random.", "import random"},
      {"sys.", "import sys"},
      {"tempfile.", "import tempfile"},
      {"traceback.", "import traceback"},
      {"zlib.", "import zlib"},
      {"Path(", "from pathlib import Path"},
      {"mock.", "from unittest import mock"},
      {"numpy.", "import numpy"},
      {"torch.", "import torch"},
      {"torch._functorch.config.", "import torch._functorch.config"},
      {"torch._inductor.config.", "import torch._inductor.config"},
      {"torch.utils.checkpoint.", "import torch.utils.checkpoint"},
  });
  std::vector<std::string> statements;
  for (const auto& [name, statement] : kImports) {
    if (uses(code, name)) add_new(statements, {std::string(statement)});
  }
  return join(statements, "\n");
}

}  // namespace gradparity::python
