#include "bind_recorder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kernels/compare.h"
#include "recording/recorder.h"
#include "recording/weight_update.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace gradparity {
namespace {

using Text = const std::string&;
using PySite = std::tuple<std::string, int>;
using PyState = std::tuple<std::string, std::string, int, std::string>;
using PyValues = std::vector<std::tuple<uint64_t, uint64_t, uint64_t, std::string, bool, bool>>;

Site site(const PySite& given) { return {std::get<0>(given), std::get<1>(given)}; }

ExternalState state_of(const PyState& given) {
  return {std::get<0>(given), parse<StateKind>(std::get<1>(given)), std::get<2>(given),
          std::get<3>(given)};
}

std::vector<Value> values(const PyValues& given) {
  std::vector<Value> all;
  all.reserve(given.size());
  for (const auto& [id, storage, print, type, requires_grad, parameter] : given) {
    all.push_back({id, storage, print, type, requires_grad, parameter});
  }
  return all;
}

void describe_model(Recorder& self, const PyModules& modules, const PyParameters& parameters) {
  self.describe(infos(modules), infos(parameters));
}

}  // namespace

std::vector<ModuleInfo> infos(const PyModules& modules) {
  std::vector<ModuleInfo> all;
  all.reserve(modules.size());
  for (const auto& [path, type, kind] : modules)
    all.push_back({path, type, parse<ModuleKind>(kind)});
  return all;
}

std::vector<ParameterInfo> infos(const PyParameters& parameters) {
  std::vector<ParameterInfo> all;
  all.reserve(parameters.size());
  for (const auto& [path, elements, bits] : parameters) all.push_back({path, elements, bits});
  return all;
}

Failure failure_of(const PyFailure& given) {
  const auto& [kind, message, traceback, file, line] = given;
  return {parse<FailureKind>(kind), message, traceback, {file, line}};
}

void bind_recorder(nb::module_& module) {
  module.def("fingerprint", [](nb::handle capsule) { return fingerprint(*tensor(capsule)); });
  module.def("move_weight",
             [](nb::handle capsule, uint64_t seed) { move_weight(*tensor(capsule), seed); });
  nb::class_<Recorder>(module, "Recorder")
      .def("describe", describe_model)
      .def("begin_step", &Recorder::begin_step)
      .def("begin_pass", &Recorder::begin_pass)
      .def("end_pass", &Recorder::end_pass)
      .def("program", &Recorder::program)
      .def("never_stepped", &Recorder::never_stepped)
      .def("end_step", &Recorder::end_step)
      .def("output_bits", &Recorder::output_bits)
      .def("offloaded", &Recorder::offloaded)
      .def("note", &Recorder::note)
      .def("fix_flavour", &Recorder::fix_flavour)
      .def("step_number", &Recorder::step_number)
      .def("enter", &Recorder::enter)
      .def("leave", &Recorder::leave, "raised"_a)
      .def("open_span", &Recorder::open_span)
      .def("compiling", &Recorder::compiling)
      .def("compiled_call", &Recorder::compiled_call, nb::kw_only(), "is_compiled"_a,
           "has_memory_budget"_a)
      .def(
          "graph",
          [](Recorder& self, int number, const PySite& where, Text backend, int regions,
             bool has_budget) { self.graph({number, site(where), backend, regions, has_budget}); },
          nb::kw_only(), "number"_a, "site"_a, "backend"_a, "regions"_a, "has_budget"_a)
      .def("batch_storage", &Recorder::batch_storage)
      .def("buffer_storage", &Recorder::buffer_storage)
      .def("output_gradient",
           [](Recorder& self, size_t step, int region, Text gradient) {
             self.output_gradient(step, region, parse<OutputGradient>(gradient));
           })
      .def(
          "facts",
          [](Recorder& self, bool has_switch, bool switch_is_on, bool switch_is_wanted,
             bool has_peft, bool has_frozen_parameters, const std::vector<std::string>& flags,
             int batches, bool more_batches, bool is_pipeline_stage, bool finds_unused,
             bool makes_process_group, bool ranks_share_batches, Text config) {
            self.facts({.has_switch = has_switch,
                        .switch_is_on = switch_is_on,
                        .switch_is_wanted = switch_is_wanted,
                        .has_peft = has_peft,
                        .has_frozen_parameters = has_frozen_parameters,
                        .flags = flags,
                        .batches = batches,
                        .more_batches = more_batches,
                        .is_pipeline_stage = is_pipeline_stage,
                        .finds_unused = finds_unused,
                        .makes_process_group = makes_process_group,
                        .ranks_share_batches = ranks_share_batches,
                        .config = config});
          },
          nb::kw_only(), "has_switch"_a, "switch_is_on"_a, "switch_is_wanted"_a, "has_peft"_a,
          "has_frozen_parameters"_a, "flags"_a, "batches"_a, "more_batches"_a,
          "is_pipeline_stage"_a = false, "finds_unused"_a = false, "makes_process_group"_a = false,
          "ranks_share_batches"_a = false, "config"_a = "")
      .def(
          "subject_code",
          [](Recorder& self, Text build, Text reentrant, Text non_reentrant, Text disable,
             Text tensor_parallel) {
            self.subject_code({build, reentrant, non_reentrant, disable, tensor_parallel});
          },
          nb::kw_only(), "build"_a, "enable_reentrant"_a, "enable_non_reentrant"_a, "disable"_a,
          "tensor_parallel"_a)
      .def("in_backward", &Recorder::in_backward)
      .def("op_gradient", &Recorder::op_gradient)
      .def("name_tensor", &Recorder::name_tensor)
      .def("call_site", [](Recorder& self, const PySite& where) { self.call_site(site(where)); })
      .def(
          "feature",
          [](Recorder& self, Text feature, const PySite& where, Text parameter) {
            self.feature({parse<Feature>(feature), site(where), parameter});
          },
          "feature"_a, "site"_a, "parameter"_a = "")
      .def("region_variable", [](Recorder& self, int region,
                                 Text variable) { self.region(region).variable = variable; })
      .def("span_inputs",
           [](Recorder& self, const PyValues& given) { self.span_inputs(values(given)); })
      .def("span_result", &Recorder::span_result)
      .def("close_span", &Recorder::close_span, nb::kw_only(), "raised"_a, "stopped_early"_a,
           "results"_a)
      .def("compiled", &Recorder::compiled)
      .def("end_backward", &Recorder::end_backward)
      .def(
          "end_forward",
          [](Recorder& self, Text device) { self.end_forward(parse<Device>(device)); }, "device"_a)
      .def_static("in_wrapper", &Recorder::in_wrapper, "inside"_a)
      .def("initial_weight", &Recorder::initial_weight)
      .def("weight_changed", &Recorder::weight_changed)
      .def(
          "tensor",
          [](Recorder& self, Text role, Text path, nb::handle capsule, bool is_new, Text text,
             bool is_activation, bool is_loop_variable) {
            self.tensor(parse<Role>(role), path, tensor(capsule), is_new, text, is_activation,
                        is_loop_variable);
          },
          "role"_a, "name"_a, "values"_a.none(), "is_new"_a = false, "text"_a = "",
          "is_activation"_a = false, "is_loop_variable"_a = false)
      .def(
          "accumulated",
          [](Recorder& self, Text path, nb::handle gradient) {
            if (!gradient.is_none()) self.accumulated(path);
          },
          nb::arg(), nb::arg().none())
      .def(
          "begin_backward",
          [](Recorder& self, const std::optional<PySite>& partial) {
            self.begin_backward(partial ? std::optional(site(*partial)) : std::nullopt);
          },
          nb::arg().none())
      .def(
          "add_region",
          [](Recorder& self, Text kind, Text function, Text library, const PySite& where,
             bool bypassed, bool grad_enabled, bool any_input_requires_grad, int64_t input_bytes,
             bool handed_code) {
            Region region{parse<RegionKind>(kind), function,    site(where), bypassed, grad_enabled,
                          any_input_requires_grad, input_bytes, handed_code};
            region.library = library;
            return self.add_region(std::move(region));
          },
          "kind"_a, nb::kw_only(), "function"_a, "library"_a, "site"_a, "bypassed"_a,
          "grad_enabled"_a, "any_input_requires_grad"_a, "input_bytes"_a, "handed_code"_a)
      .def("region_inputs",
           [](Recorder& self, int region, const PyValues& given) {
             self.region(region).inputs = values(given);
           })
      .def("region_outputs",
           [](Recorder& self, int region, const PyValues& given) {
             self.region(region).outputs = values(given);
           })
      .def(
          "op",
          [](Recorder& self, Text op, const PySite& where, Text arguments, const PyValues& inputs,
             const PyValues& outputs, const std::vector<int>& edited, bool grad_enabled,
             uint64_t random_state) {
            return self.op({op, site(where), arguments, values(inputs), values(outputs), edited,
                            grad_enabled, random_state});
          },
          "name"_a, "site"_a, nb::kw_only(), "arguments"_a = "", "inputs"_a = PyValues(),
          "outputs"_a = PyValues(), "edited"_a = std::vector<int>(), "grad_enabled"_a = false,
          "random_state"_a = 0)
      .def(
          "change",
          [](Recorder& self, const PyState& where, int region, Text moment, Text before, Text after,
             bool in_place) {
            self.change({state_of(where), region, parse<Moment>(moment), before, after, in_place});
          },
          "state"_a, "region"_a, "moment"_a, nb::kw_only(), "before"_a, "after"_a, "in_place"_a)
      .def(
          "retained",
          [](Recorder& self, const PyState& where, int region, uint64_t id, int64_t bytes,
             const PySite& line) {
            self.retained({state_of(where), region, id, bytes, site(line)});
          },
          "state"_a, "region"_a, nb::kw_only(), "tensor"_a, "size"_a, "site"_a)
      .def("write", [](Recorder& self, Text where, const PySite& line, Text value) {
        self.write({where, site(line), value});
      });
}

}  // namespace gradparity
