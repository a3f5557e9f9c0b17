#include "bind_evaluation.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bind_recorder.h"
#include "kernels/compare.h"
#include "recording/evaluation.h"
#include "recording/recorder.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace gradparity {
namespace {

using port::Evaluation;

using Text = const std::string&;

nb::tuple shown(const Snapshot& snapshot) {
  constexpr int kWritable = 0x200;  // PyBUF_WRITE, which the stable ABI has only from 3.11.
  const DLTensor view = snapshot.view();
  const auto bytes = nb::steal(
      PyMemoryView_FromMemory(static_cast<char*>(view.data), packed_size(view), kWritable));
  return nb::make_tuple(
      bytes, (snapshot.floating() ? "float" : "int") + std::to_string(snapshot.type.bits),
      snapshot.shape);
}

nb::dict by_name(const std::vector<Snapshot>& tensors) {
  nb::dict all;
  for (const Snapshot& snapshot : tensors) all[snapshot.name.c_str()] = shown(snapshot);
  return all;
}

void bind_given(nb::module_& module) {
  using port::Given;
  using port::GivenStep;
  using port::Input;
  nb::class_<Input>(module, "Input")
      .def_prop_ro("name", [](const Input& self) { return self.values.name; })
      .def_prop_ro("values", [](const Input& self) { return shown(self.values); })
      .def_ro("dtype", &Input::type)
      .def_ro("requires_grad", &Input::requires_grad);
  nb::class_<GivenStep>(module, "GivenStep")
      .def_ro("batch", &GivenStep::batch)
      .def_ro("training", &GivenStep::training)
      .def_ro("inputs", &GivenStep::inputs)
      .def_prop_ro("output_gradients",
                   [](const GivenStep& self) { return by_name(self.output_gradients); });
  nb::class_<Given>(module, "Given")
      .def_prop_ro("task", [](const Given& self) { return name(self.task); })
      .def_prop_ro("weights", [](const Given& self) { return by_name(self.weights); })
      .def_ro("float64", &Given::float64)
      .def_ro("threads", &Given::threads)
      .def_ro("tied", &Given::tied)
      .def_ro("steps", &Given::steps)
      .def_ro("seed", &Given::seed)
      .def_ro("loss_scale", &Given::loss_scale)
      .def_ro("weight_jitter", &Given::weight_jitter)
      .def_ro("weight_jitter_seed", &Given::weight_jitter_seed)
      .def_ro("traces", &Given::traces);
}

}  // namespace

void bind_evaluation(nb::module_& module) {
  bind_given(module);
  module.attr("PORT_BATCHES") = thresholds::kPortBatches;
  nb::class_<Evaluation>(module, "Evaluation")
      .def_rw("config", &Evaluation::config)
      .def_rw("model_type", &Evaluation::model_type)
      .def_rw("arguments", &Evaluation::arguments)
      .def_rw("sources", &Evaluation::sources)
      .def_rw("traced_outputs", &Evaluation::traced_outputs)
      .def("describe",
           [](Evaluation& self, const PyModules& modules, const PyParameters& parameters) {
             self.modules = infos(modules);
             self.parameters = infos(parameters);
           })
      .def("weight",
           [](Evaluation& self, Text path, bool parameter, nb::handle capsule) {
             self.weights.push_back(
                 snapshot_of(parameter ? Role::weight : Role::buffer, path, tensor(capsule)));
           })
      .def("tie", [](Evaluation& self, Text alias, Text first) { self.tied[alias] = first; })
      .def("begin_batch", [](Evaluation& self) { self.batches.emplace_back(); })
      .def(
          "input",
          [](Evaluation& self, Text path, nb::handle capsule, Text dtype, bool requires_grad,
             Text argument, bool required) {
            self.batches.back().push_back({snapshot_of(Role::buffer, path, tensor(capsule)), dtype,
                                           requires_grad, argument, required});
          },
          "path"_a, "values"_a, nb::kw_only(), "dtype"_a, "requires_grad"_a, "argument"_a,
          "required"_a)
      .def("begin_step", [](Evaluation& self) { self.steps.emplace_back(); })
      .def("output",
           [](Evaluation& self, Text path, nb::handle capsule) {
             self.steps.back().push_back(snapshot_of(Role::state, path, tensor(capsule)));
           })
      .def(
          "gradient",
          [](Evaluation& self, Text path, nb::handle capsule) {
            self.steps.back().push_back(snapshot_of(Role::gradient, path, tensor(capsule)));
          },
          nb::arg(), nb::arg().none())
      .def(
          "traced",
          [](Evaluation& self, Text op, Text path, const std::tuple<std::string, int>& site,
             const std::vector<int>& inputs, const std::vector<std::string>& weights,
             bool reads_batch, bool requires_grad, nb::handle capsule) {
            port::TracedValue& value =
                self.trace.emplace_back(port::TracedValue{op,
                                                          path,
                                                          {std::get<0>(site), std::get<1>(site)},
                                                          inputs,
                                                          weights,
                                                          reads_batch,
                                                          requires_grad});
            if (!capsule.is_none()) value.moments = port::moments_of(*tensor(capsule));
            return self.trace.size() - 1;
          },
          "name"_a, nb::kw_only(), "module"_a, "site"_a, "inputs"_a, "weights"_a, "reads_batch"_a,
          "requires_grad"_a, "values"_a.none())
      .def("traced_gradient", [](Evaluation& self, size_t index, nb::handle capsule) {
        self.trace.at(index).gradient = port::moments_of(*tensor(capsule));
      });
}

}  // namespace gradparity
