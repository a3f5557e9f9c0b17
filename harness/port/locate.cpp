#include "port/locate.h"

namespace gradparity::port {
namespace {

bool is_subtle(const Edge& edge) {
  return edge.verdict && edge.verdict->delta.relation == Relation::differs &&
         edge.verdict->delta.relative() < 0x1p-6;
}

/// Whether the sides agree again after edge `start`, at the exit of an enclosing module or of a
/// later block. If so, a large difference at `start` was only another layout of the same values.
bool recovers(const std::vector<Edge>& edges, size_t start) {
  int depth = 0;
  int lowest = 0;
  const int own_depth = edges[start].opens ? -1 : 0;
  for (size_t i = start + 1; i < edges.size(); ++i) {
    const Edge& edge = edges[i];
    depth += edge.opens ? 1 : -1;
    const bool enclosing = depth < lowest;
    lowest = std::min(lowest, depth);
    const bool agrees = edge.verdict &&
                        edge.verdict->difference_class < DifferenceClass::undecided &&
                        edge.verdict->delta.relation != Relation::unused;
    if (!edge.opens && agrees && (enclosing || (edge.block && lowest >= own_depth))) return true;
  }
  return false;
}

}  // namespace

bool FirstDivergence::subtle() const { return is_subtle(edge); }

std::optional<FirstDivergence> first_divergence(const std::vector<Edge>& edges) {
  std::vector<std::string> open{""};
  for (size_t i = 0; i < edges.size(); ++i) {
    const Edge& edge = edges[i];
    const bool fault = edge.verdict && edge.verdict->difference_class == DifferenceClass::fault;
    if (fault && (is_subtle(edge) || !recovers(edges, i)))
      return FirstDivergence{open.back(), edge};
    if (edge.opens) {
      open.push_back(edge.module);
    } else {
      open.pop_back();
    }
  }
  return {};
}

}  // namespace gradparity::port
