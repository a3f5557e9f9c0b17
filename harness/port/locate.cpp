#include "port/locate.h"

namespace gradparity::port {
namespace {

bool is_subtle(const Edge& edge) {
  return edge.reading && edge.reading->delta.relation == Relation::differs &&
         edge.reading->delta.relative() < 0x1p-6;
}

/// Whether a call around edge `start`, or a later block beside it, ends in agreement. A gross
/// difference that goes away again was only another way of holding the same thing.
bool heals(const std::vector<Edge>& edges, size_t start) {
  int depth = 0;
  int lowest = 0;
  const int beside = edges[start].opens ? -1 : 0;
  for (size_t i = start + 1; i < edges.size(); ++i) {
    const Edge& edge = edges[i];
    depth += edge.opens ? 1 : -1;
    const bool around = depth < lowest;
    lowest = std::min(lowest, depth);
    const bool agrees = edge.reading &&
                        edge.reading->difference_class < DifferenceClass::doubtful &&
                        edge.reading->delta.relation != Relation::unused;
    if (!edge.opens && agrees && (around || (edge.block && lowest >= beside))) return true;
  }
  return false;
}

}  // namespace

bool FirstDivergence::subtle() const { return is_subtle(edge); }

std::optional<FirstDivergence> first_parting(const std::vector<Edge>& edges) {
  std::vector<std::string> open{""};
  for (size_t i = 0; i < edges.size(); ++i) {
    const Edge& edge = edges[i];
    const bool parts = edge.reading && edge.reading->difference_class == DifferenceClass::fault;
    if (parts && (is_subtle(edge) || !heals(edges, i))) return FirstDivergence{open.back(), edge};
    if (edge.opens) {
      open.push_back(edge.module);
    } else {
      open.pop_back();
    }
  }
  return {};
}

}  // namespace gradparity::port
