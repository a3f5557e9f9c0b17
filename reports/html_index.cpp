#include <fmt/core.h>

#include <algorithm>

#include "page_assets.h"
#include "reports/files.h"
#include "reports/html.h"
#include "reports/html_parts.h"
#include "reports/summary.h"
#include "reports/text.h"
#include "reports/totals.h"

namespace gradparity {
namespace {

using html::escape;

/// The columns of the grid, with the variant outermost: most faults follow it.
std::vector<Mode> columns(const Report& report) {
  std::set<Mode> all;
  for (const ModelResult& model : report.models) all.merge(modes_of(model));
  std::vector<Mode> modes(all.begin(), all.end());
  std::ranges::sort(modes, {}, [](const Mode& m) {
    return std::tuple{m.checkpoint, training_setup(m), m.precision, m.backward};
  });
  return modes;
}

/// A row for each axis that varies, in which equal neighbours share a cell.
std::string grid_head(const std::vector<Mode>& modes) {
  std::string out;
  std::vector<bool> starts(modes.size() + 1);
  starts.back() = true;
  const auto row = [&]<class Enum>(Enum Mode::* axis) {
    const auto differs = [&](const Mode& mode) { return mode.*axis != modes.front().*axis; };
    if (std::ranges::none_of(modes, differs) && !std::is_same_v<Enum, Checkpoint>) return;
    for (size_t i = 1; i < modes.size(); ++i) {
      if (modes[i].*axis != modes[i - 1].*axis) starts[i] = true;
    }
    out += fmt::format(R"(<tr><th class="axis" colspan="2">{})", Names<Enum>::what);
    for (size_t first = 0, end = 1; end <= modes.size(); ++end) {
      if (!starts[end]) continue;
      std::string_view value = name(modes[first].*axis);
      if (std::is_same_v<Enum, Backward>) value.remove_suffix(std::string_view("side").size());
      out += fmt::format(R"(<th colspan="{}" title="{} {}">{})", end - first, Names<Enum>::what,
                         name(modes[first].*axis), value);
      first = end;
    }
  };
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    if (!std::is_same_v<Enum, Precision> && !std::is_same_v<Enum, Backward>) row(axis);
  });
  row(&Mode::precision);
  row(&Mode::backward);
  return out;
}

/// Cells are bare, and the script gives them their link and tooltip on demand: 20,000 links would
/// make the page slow.
std::string grid_row(const ModelResult& model, const std::string& stem,
                     const std::vector<Mode>& modes) {
  std::map<Mode, const CaseResult*> cases;
  for (const CaseResult& result : model.cases) cases[result.mode] = &result;
  const std::string_view word = name(status(model));
  std::string out =
      fmt::format(R"(<tr data-status="{}" data-causes="{}" data-class="{}"><th title="{}">)"
                  R"(<a href="models/{}.html">{}</a><td class="status">{})",
                  word, cause_list(causes(model)), escape(model.model_class), escape(model.subject),
                  stem, escape(model.subject), html::badge(word, word));
  for (const Mode& mode : modes) {
    const auto found = cases.find(mode);
    if (found == cases.end()) {
      out += "<td>";
      continue;
    }
    const std::string_view css_class = html::css_class(*found->second);
    out.append("<td class=").append(css_class).append(">").append(html::sign(css_class));
  }
  return out + '\n';
}

std::string tiles(const Report& report) {
  StatusCounts models = count_models(report);
  StatusCounts cases = count_cases(report);
  std::string out;
  for (const Status status : every<Status>()) {
    out += fmt::format(
        R"(<button class="tile" data-status="{0}" aria-pressed="false"{4}>{1}<b>{2}</b>)"
        R"(<small>model{5} · {3}</small></button>)",
        name(status), html::badge(name(status), name(status)), models[status],
        counted(cases[status], "case"), models[status] == 0 ? " disabled" : "",
        models[status] == 1 ? "" : "s");
  }
  return out;
}

struct CauseGroup {
  Cause cause;
  std::vector<std::string> links;
};

std::vector<CauseGroup> by_cause(const Report& report, const std::vector<std::string>& stems) {
  std::map<Cause, std::vector<std::string>> links;
  for (size_t i = 0; i < stems.size(); ++i) {
    for (const Cause cause : causes(report.models[i])) {
      links[cause].push_back(fmt::format(R"(<a href="models/{}.html#{}">{}</a>)", stems[i],
                                         name(cause), escape(report.models[i].subject)));
    }
  }
  std::vector<CauseGroup> groups;
  groups.reserve(links.size());
  for (auto& [cause, models] : links) groups.push_back({cause, std::move(models)});
  std::ranges::stable_sort(groups, std::greater{}, [](auto& group) { return group.links.size(); });
  return groups;
}

std::string cause_section(const std::vector<CauseGroup>& groups) {
  if (groups.empty()) return "";
  std::string out = R"(<h2>Failures by cause</h2><div class="card causes">)";
  for (const auto& [cause, links] : groups) {
    const CauseEntry& about = entry(cause);
    out += fmt::format(R"(<details><summary><code>{}</code><span>{}</span><span class="track">)"
                       R"(<i style="width:{}%"></i></span><b>{}</b></summary>)"
                       R"(<p>{}</p><p><b>Remedy:</b> {}</p><p class="links">{}</p></details>)",
                       name(cause), escape(about.title),
                       100 * links.size() / groups.front().links.size(),
                       counted(links.size(), "model"), escape(about.mechanism),
                       escape(about.remedy), join(links, " "));
  }
  return out + "</div>";
}

std::string legend() {
  std::string out;
  for (const Status status : every<Status>()) out += html::badge(name(status), name(status));
  return out + html::badge("known", "known") + html::badge("unexpected", "unexpected pass");
}

}  // namespace

std::string html_index(const Report& report) {
  const std::vector<Mode> modes = columns(report);
  const std::vector<std::string> stems = model_stems(report);
  const std::vector<CauseGroup> groups = by_cause(report, stems);

  std::vector<std::tuple<Status, Status, size_t>> order;  // Unexpected results come first.
  order.reserve(stems.size());
  for (size_t i = 0; i < stems.size(); ++i) {
    order.emplace_back(counts_as(report.models[i]), status(report.models[i]), i);
  }
  std::ranges::sort(order);
  std::string rows;
  for (const auto& [effective_status, status, i] : order)
    rows += grid_row(report.models[i], stems[i], modes);

  std::string cols;
  for (const Mode& mode : modes) cols += fmt::format(R"(<col data-mode="{}">)", html::anchor(mode));
  std::string options;
  for (const CauseGroup& group : groups) {
    options += fmt::format("<option>{}</option>", name(group.cause));
  }
  const int exit = exit_status(report);
  const std::string_view verdict_class = exit == 0 ? "pass" : (exit == 1 ? "fail" : "inconclusive");
  const std::string body = fmt::format(
      fmt::runtime(html::assets::index_html), fmt::arg("tone", verdict_class),
      fmt::arg("sign", html::sign(verdict_class)), fmt::arg("verdict", verdict_line(report)),
      fmt::arg("totals", totals_line(report)), fmt::arg("tiles", tiles(report)),
      fmt::arg("causes", cause_section(groups)), fmt::arg("options", options),
      fmt::arg("legend", legend()), fmt::arg("count", modes.size()), fmt::arg("cols", cols),
      fmt::arg("head", grid_head(modes)), fmt::arg("rows", rows));
  return html::page("gradparity report", body, report);
}

}  // namespace gradparity
