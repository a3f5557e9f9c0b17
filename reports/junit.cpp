#include "reports/junit.h"

#include <fmt/core.h>
#include <pugixml.hpp>

#include <sstream>

#include "reports/summary.h"
#include "reports/terminal.h"
#include "reports/text.h"
#include "reports/totals.h"

namespace gradparity {
namespace {

constexpr size_t kSystemOutLimit = 16 << 10;

void set(pugi::xml_node node, const char* attribute, std::string_view text) {
  node.append_attribute(attribute) = one_line(text, 1000).c_str();
}

void add_output(pugi::xml_node node, std::string_view output) {
  if (output.empty()) return;
  node.append_child("system-out").text() = printable(tail(output, kSystemOutLimit)).c_str();
}

/// The element that a test holds; null for a pass.
const char* outcome(const CaseResult& result) {
  if (result.expectation == Expectation::known) return "skipped";
  constexpr std::array<const char*, 5> kElements{"failure", "error", "error", nullptr, "skipped"};
  return kElements.at(static_cast<size_t>(counts_as(result)));
}

void add_case(pugi::xml_node suite, const std::string& subject, const CaseResult& result) {
  pugi::xml_node test = suite.append_child("testcase");
  set(test, "classname", subject);
  set(test, "name", label(result.mode));
  set(test, "time", fmt::format("{:.3f}", result.seconds));
  if (const char* element = outcome(result)) {
    const std::string text = describe(result);
    pugi::xml_node node = test.append_child(element);
    set(node, "message", text.substr(0, text.find('\n')));
    if (node.name() != std::string_view("skipped")) {
      set(node, "type",
          result.status == Status::fail ? cause_list(causes(result)) : name(result.status));
    }
    node.text() = text.c_str();
  }
  add_output(test, result.output);
}

struct Counts {
  size_t tests = 0;
  size_t failures = 0;
  size_t errors = 0;
  size_t skipped = 0;
  double seconds = 0;

  void add(const CaseResult& result) {
    const std::string_view element = outcome(result) != nullptr ? outcome(result) : "";
    ++tests;
    failures += element == "failure" ? 1 : 0;
    errors += element == "error" ? 1 : 0;
    skipped += element == "skipped" ? 1 : 0;
    seconds += result.seconds;
  }
  void write(pugi::xml_node node) const {
    node.append_attribute("tests") = tests;
    node.append_attribute("failures") = failures;
    node.append_attribute("errors") = errors;
    node.append_attribute("skipped") = skipped;
    set(node, "time", fmt::format("{:.3f}", seconds));
  }
};

void add_model(pugi::xml_node root, const Report& report, const ModelResult& model, Counts& all) {
  pugi::xml_node suite = root.append_child("testsuite");
  set(suite, "name", model.subject);
  pugi::xml_node properties = suite.append_child("properties");
  for (const auto& [key, value] : report.environment) {
    pugi::xml_node property = properties.append_child("property");
    set(property, "name", key);
    set(property, "value", value);
  }
  Counts counts;
  for (const CaseResult& result : model.cases) {
    add_case(suite, model.subject, result);
    counts.add(result);
    all.add(result);
  }
  counts.write(suite);
  add_output(suite, model.output);
}

}  // namespace

std::string junit_xml(const Report& report) {
  pugi::xml_document document;
  document.append_child(pugi::node_comment).set_value(fmt::format(" {} ", kGeneratedMark).c_str());
  pugi::xml_node root = document.append_child("testsuites");
  set(root, "name", "gradparity");
  Counts all;
  for (const ModelResult& model : report.models) add_model(root, report, model, all);
  if (exit_status(report) != 0 && all.failures + all.errors == 0) {
    const CaseResult nothing{.status = Status::error, .reason = "no case was judged"};
    add_model(root, report, {.subject = "gradparity", .cases = {nothing}}, all);
    root.last_child().child("testcase").attribute("name") = "at least one case is judged";
  }
  all.write(root);
  std::ostringstream out;
  document.save(out, " ");
  return out.str();
}

}  // namespace gradparity
