#include "bind_command.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "bind_recorder.h"
#include "command/link.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace gradparity {

void bind_command(nb::module_& module) {
  nb::class_<CommandLink>(module, "CommandLink")
      .def(nb::init())
      .def("next_fork", &CommandLink::next_fork, "status"_a.none())
      .def(
          "join",
          [](CommandLink& self, int forked_by, int rank, int ranks, int local_ranks) {
            const std::string request = self.join({getpid(), forked_by, rank, ranks, local_ranks});
            return nb::bytes(request.data(), request.size());
          },
          nb::kw_only(), "forked_by"_a, "rank"_a, "ranks"_a, "local_ranks"_a)
      .def("agree",
           [](CommandLink& self, const std::vector<nb::bytes>& given) {
             std::vector<std::string> requests;
             requests.reserve(given.size());
             for (const nb::bytes& request : given)
               requests.emplace_back(request.c_str(), request.size());
             return self.agree(requests);
           })
      .def_prop_ro("recorder", &CommandLink::recorder)
      .def("report_progress", &CommandLink::report_progress)
      .def("close", &CommandLink::close)
      .def(
          "finish",
          [](CommandLink& self, const std::optional<PyFailure>& failure) {
            // Other threads may still have work to do for the other ranks.
            const nb::gil_scoped_release released;
            self.finish(failure ? std::optional(failure_of(*failure)) : std::nullopt);
          },
          "failure"_a.none());
}

}  // namespace gradparity
