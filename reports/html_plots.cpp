#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "reports/html_parts.h"
#include "reports/mode_pattern.h"
#include "reports/summary.h"
#include "reports/text.h"

namespace gradparity::html {
namespace {

/// The scale of errors is the same in every plot, so that plots can be compared by eye.
constexpr int kLowestPower = -9;
constexpr int kHighestPower = 1;

double error_percent(double error) {
  if (error <= 0) return 0;
  const double power = std::isfinite(error) ? std::log10(error) : kHighestPower;
  return std::clamp(100 * (power - kLowestPower) / (kHighestPower - kLowestPower), 0.5, 100.0);
}

std::string bar(std::string_view label, std::string_view css_class, double percent,
                std::string_view value) {
  return fmt::format(
      R"(<tr><th>{}<td><span class="track"><i class="{}" style="width:{:.1f}%"></i></span><td>{})",
      label, css_class, percent, value);
}

std::string layer_bars(const CaseResult& result) {
  std::string out = R"(<table class="plot log">)";
  for (const LayerError& layer : result.layers) {
    std::vector<std::string> parts;
    if (layer.missing > 0) parts.push_back(fmt::format("{} missing", layer.missing));
    if (layer.error != 0) parts.push_back(fmt::format("{:.1e}", layer.error));
    const std::string value = parts.empty() ? "0" : join(parts, ", ");
    const std::string_view css_class = result.status == Status::fail ? "wrong" : "";
    out += layer.missing > 0
               ? bar(escape(layer.layer), "missing", 100, value)
               : bar(escape(layer.layer), css_class, error_percent(layer.error), value);
  }
  out += R"(<tr><th><td class="scale">)";
  for (int power = kLowestPower; power <= kHighestPower; power += 2) {
    out += fmt::format("<span>1e{}</span>", power);
  }
  return out + "<td></table>";
}

}  // namespace

std::string error_plot(const ModelResult& model) {
  std::vector<const CaseResult*> cases;
  bool judged = false;
  for (const CaseResult& result : model.cases) {
    judged |= result.grads.compared > 0;
    if (!result.layers.empty()) cases.push_back(&result);
  }
  if (cases.empty()) {
    return judged ? "<p>No compared gradient differs from its control's in any bit.</p>" : "";
  }
  std::ranges::stable_sort(cases, {}, &CaseResult::status);
  std::string options;
  std::string plots;
  for (const CaseResult* result : cases) {
    options += fmt::format("<option>{} ({})</option>", label(result->mode), name(result->status));
    plots += fmt::format(R"(<div class="choice"{}>{}</div>)", plots.empty() ? "" : " hidden",
                         layer_bars(*result));
  }
  return fmt::format(
      R"(<p><select id="plotted" aria-label="Case to plot">{}</select></p>{}<p class="soft">)"
      "The norm of the difference over the norm of the control's gradient, on a logarithmic scale. "
      "Cases whose gradients have equal bits are left out.</p>",
      options, plots);
}

std::string memory_plot(const ModelResult& model) {
  // One group for each tuning and precision: the other axes hardly change what a forward holds.
  std::map<std::pair<Tuning, Precision>, std::vector<const CaseResult*>> groups;
  int64_t most = 1;
  for (const CaseResult& result : model.cases) {
    if (!result.memory) continue;
    auto& group = groups[{result.mode.tuning, result.mode.precision}];
    if (!group.empty() && !share_control(group.front()->mode, result.mode)) continue;
    group.push_back(&result);
    most = std::max({most, result.memory->control, result.memory->checkpointed});
  }
  const auto percent = [](int64_t part, int64_t whole) {
    return 100 * static_cast<double>(std::max<int64_t>(part, 0)) / static_cast<double>(whole);
  };
  std::string out;
  for (const auto& [key, cases] : groups) {
    const int64_t control = cases.front()->memory->control;
    out += "<tbody>" + bar(fmt::format("<b>{}, {}</b> control", name(key.first), name(key.second)),
                           "control", percent(control, most), byte_size(control));
    for (const CaseResult* result : cases) {
      const int64_t held = result->memory->checkpointed;
      std::string value = byte_size(held);
      if (control > 0) value += fmt::format(" ({:.0f}%)", percent(held, control));
      // A failing case may save memory by losing gradients.
      const bool fails = result->status == Status::fail;
      out += bar(name(result->mode.checkpoint), fails ? "wrong" : "", percent(held, most),
                 value + (fails ? ", fails" : ""));
    }
  }
  return out.empty() ? "" : R"(<table class="plot">)" + out + "</table>";
}

}  // namespace gradparity::html
