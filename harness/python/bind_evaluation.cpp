#include "bind_evaluation.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bind_recorder.h"
#include "recording/recorder.h"

namespace nb = nanobind;

namespace gradparity {
namespace {

using port::Evaluation;

nb::tuple shown(const Snapshot& snapshot) {
  constexpr int kWritable = 0x200;  // PyBUF_WRITE, which the stable ABI has only from 3.11.
  const auto bytes = nb::steal(PyMemoryView_FromMemory(const_cast<char*>(snapshot.bytes.data()),
                                                       std::ssize(snapshot.bytes), kWritable));
  return nb::make_tuple(
      bytes, (snapshot.floating() ? "float" : "int") + std::to_string(snapshot.type.bits),
      snapshot.shape);
}

nb::dict by_name(const std::vector<Snapshot>& tensors) {
  nb::dict all;
  for (const Snapshot& snapshot : tensors) all[snapshot.name.c_str()] = shown(snapshot);
  return all;
}

}  // namespace

nb::dict members(const port::Given& given) {
  nb::list inputs;
  for (const port::Input& input : given.inputs) {
    inputs.append(
        nb::make_tuple(input.values.name, shown(input.values), input.type, input.requires_grad));
  }
  nb::dict all;
  all["survey"] = given.survey;
  all["float64"] = given.float64;
  all["threads"] = given.threads;
  all["weights"] = by_name(given.weights);
  all["inputs"] = inputs;
  all["output_gradients"] = by_name(given.output_gradients);
  return all;
}

void bind_evaluation(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Evaluation>(module, "Evaluation")
      .def_rw("config", &Evaluation::config)
      .def_rw("model_type", &Evaluation::model_type)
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
      .def("input",
           [](Evaluation& self, Text path, nb::handle capsule, Text type, bool requires_grad) {
             self.inputs.push_back(
                 {snapshot_of(Role::buffer, path, tensor(capsule)), type, requires_grad});
           })
      .def("output",
           [](Evaluation& self, Text path, nb::handle capsule) {
             self.outputs.push_back(snapshot_of(Role::loss, path, tensor(capsule)));
           })
      .def(
          "gradient",
          [](Evaluation& self, Text path, nb::handle capsule) {
            self.gradients.push_back(snapshot_of(Role::gradient, path, tensor(capsule)));
          },
          nb::arg(), nb::arg().none())
      .def(
          "boundary",
          [](Evaluation& self, Text path, bool entering, nb::handle capsule) {
            self.boundaries.push_back(
                {path, entering, snapshot_of(Role::buffer, "", tensor(capsule))});
            return self.boundaries.size() - 1;
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def(
          "boundary_gradient",
          [](Evaluation& self, size_t index, nb::handle capsule) {
            self.boundaries.at(index).gradient = snapshot_of(Role::gradient, "", tensor(capsule));
          },
          nb::arg(), nb::arg().none());
}

}  // namespace gradparity
