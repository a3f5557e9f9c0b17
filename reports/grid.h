#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reports/result.h"

namespace gradparity {

/// A model's cases as a table: precision and backward across, the other axes that vary down.
struct Grid {
  struct Column {
    std::string precision;
    std::string backward;  ///< Empty for fp32, which has no autocast block.
  };
  struct Row {
    std::vector<std::string> values;       ///< One for each of `axes`.
    std::vector<const CaseResult*> cells;  ///< Null where the mode was not run.
  };

  std::vector<std::string> axes;
  std::vector<Column> columns;
  std::vector<Row> rows;
  std::string fixed;  ///< The axes that are neither across nor down: "lora, step single".
};

/// Points into `model`.
Grid grid_of(const ModelResult& model);

/// At most six letters for a cell, in capitals if the case fails the run.
std::string_view cell_word(const CaseResult& result);

}  // namespace gradparity
