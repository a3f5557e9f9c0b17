#include "reports/grid.h"

#include <algorithm>
#include <map>

#include "reports/mode_pattern.h"
#include "reports/summary.h"
#include "reports/text.h"

namespace gradparity {

Grid grid_of(const ModelResult& model) {
  Grid grid;
  std::map<std::pair<Precision, Backward>, size_t> columns;
  for (const CaseResult& result : model.cases)
    columns[{result.mode.precision, result.mode.backward}];
  for (auto& [key, column] : columns) {
    column = grid.columns.size();
    const bool names_backward = is_named(key.first, key.second);
    grid.columns.push_back(
        {std::string(name(key.first)), std::string(names_backward ? name(key.second) : "")});
  }

  std::map<Mode, Grid::Row> rows;
  for (const CaseResult& result : model.cases) {
    Mode down = result.mode;
    down.precision = {};
    down.backward = {};
    rows[down].cells.resize(columns.size());
    rows[down].cells[columns.at({result.mode.precision, result.mode.backward})] = &result;
  }
  if (rows.empty()) return grid;

  std::vector<std::string> fixed;
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    if (std::is_same_v<Enum, Precision> || std::is_same_v<Enum, Backward>) return;
    const Enum first = rows.begin()->first.*axis;
    if (std::ranges::all_of(rows, [&](const auto& row) { return row.first.*axis == first; })) {
      if (is_named(first)) fixed.push_back(describe_value(Names<Enum>::what, name(first)));
      return;
    }
    grid.axes.emplace_back(Names<Enum>::what);
    for (auto& [mode, row] : rows) row.values.emplace_back(name(mode.*axis));
  });
  grid.fixed = has_modes(model) ? join(fixed, ", ") : "the command's own settings";
  if (compares_port(model)) grid.fixed = "eval mode and no checkpointing";
  for (auto& [mode, row] : rows) grid.rows.push_back(std::move(row));
  return grid;
}

std::string_view cell_word(const CaseResult& result) {
  if (result.expectation == Expectation::known) return "known";
  if (result.expectation == Expectation::unexpected_pass) return "PASS!";
  constexpr std::array kWords{"FAIL", "error", "incon.", "pass", "unsup."};
  return kWords.at(static_cast<size_t>(result.status));
}

}  // namespace gradparity
