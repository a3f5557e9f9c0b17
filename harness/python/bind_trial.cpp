#include "bind_trial.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "judging/survey.h"
#include "recording/host.h"

namespace nb = nanobind;

namespace gradparity {
namespace {

/// Equal for trials that can share compiled graphs, since only their values differ.
std::string graph_key(const Trial& trial) {
  std::string key =
      label(trial.mode) + (trial.checkpointing ? " on " : " off ") + trial.remedy_code;
  for (const Intervention intervention : trial.interventions) key += name(intervention);
  return key;
}

void bind_mode(nb::module_& module, nb::class_<Trial>& trial) {
  nb::class_<CheckpointTraits>(module, "CheckpointTraits")
      .def_ro("reentrant", &CheckpointTraits::reentrant)
      .def_ro("replaces_torch", &CheckpointTraits::replaces_torch)
      .def_ro("keeps_results", &CheckpointTraits::keeps_results)
      .def_ro("library", &CheckpointTraits::library);
  nb::class_<PrecisionTraits>(module, "PrecisionTraits")
      .def_ro("autocast_bits", &PrecisionTraits::autocast_bits)
      .def_ro("dtype", &PrecisionTraits::dtype);
  nb::class_<BackwardTraits>(module, "BackwardTraits")
      .def_ro("inside_autocast", &BackwardTraits::inside_autocast)
      .def_ro("other_thread", &BackwardTraits::other_thread);
  nb::class_<ParallelTraits>(module, "ParallelTraits")
      .def_ro("finds_unused", &ParallelTraits::finds_unused)
      .def_ro("static_graph", &ParallelTraits::static_graph)
      .def_ro("zero_stage", &ParallelTraits::zero_stage);
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a whole literal.
    trial.def_prop_ro(Names<Enum>::what.data(),
                      [axis](const Trial& self) { return name(self.mode.*axis); });
  });
  trial.def_prop_ro("variant", [](const Trial& self) { return traits(self.mode.checkpoint); })
      .def_prop_ro("number_format", [](const Trial& self) { return traits(self.mode.precision); })
      .def_prop_ro("backward_pass", [](const Trial& self) { return traits(self.mode.backward); })
      .def_prop_ro("wrapper", [](const Trial& self) { return traits(self.mode.parallel); })
      .def_prop_ro("mode", [](const Trial& self) {
        std::map<std::string_view, std::string_view> values;
        for (const AxisValue& chosen : axis_values(self.mode)) values[chosen.axis] = chosen.value;
        return values;
      });
}

}  // namespace

void bind_trial(nb::module_& module) {
  module.attr("LARGEST_SMALL_MODEL") = kLargestSmallModel;
  module.attr("DDP_BUCKETS") = kDdpBuckets;
  module.attr("STEPS_FOR_EVERY_OPTIMIZER") = thresholds::kStepsForEveryOptimizer;
  module.attr("LORA_RANK") = kLoraRank;
  module.attr("NOTHING_TO_ADAPT") = kNothingToAdapt;
  module.attr("NOTHING_TO_TRAIN") = kNothingToTrain;

  nb::class_<Options>(module, "Options")
      .def_prop_ro("device", [](const Options& self) { return name(self.device); })
      .def_prop_ro("full_size", [](const Options& self) { return self.size == Size::full; })
      .def_ro("pretrained", &Options::pretrained)
      .def_ro("trust_remote_code", &Options::trust_remote_code)
      .def_ro("loads_in_trials", &Options::loads_in_trials)
      .def_ro("seed", &Options::seed)
      .def_ro("compile_backend", &Options::compile_backend)
      .def_ro("deepspeed_json", &Options::deepspeed_json)
      .def("batches_to_draw", batches_to_draw, nb::kw_only(), nb::arg("indexed"));
  nb::class_<Rank>(module, "Rank")
      .def_ro("index", &Rank::index)
      .def_ro("count", &Rank::count)
      .def_ro("store", &Rank::store)
      .def_ro("threads", &Rank::threads)
      .def_ro("builds_subject", &Rank::builds_subject);
  nb::class_<Disabling>(module, "Disabling")
      .def_ro("switch_off", &Disabling::switch_off)
      .def_ro("cleared_flags", &Disabling::cleared_flags)
      .def_ro("inlined_functions", &Disabling::inlined_functions)
      .def_ro("ignore_inner_no_grad", &Disabling::ignore_inner_no_grad)
      .def_ro("saved_tensor_hooks_off", &Disabling::saved_tensor_hooks_off)
      .def_ro("offload_saved_tensors", &Disabling::offload_saved_tensors);
  nb::class_<Layout>(module, "Layout")
      .def_ro("blocks", &Layout::blocks)
      .def_ro("wrapped", &Layout::wrapped)
      .def_ro("adapted", &Layout::adapted)
      .def_ro("frozen", &Layout::frozen)
      .def_ro("leaves", &Layout::leaves)
      .def_ro("disabling", &Layout::disabling);

  nb::class_<Trial> trial(module, "Trial");
  bind_mode(module, trial);
  trial.def_ro("checkpointing", &Trial::checkpointing)
      .def_ro("survey", &Trial::survey)
      .def_ro("describes", &Trial::describes)
      .def_ro("traces_gradients", &Trial::traces_gradients)
      .def_ro("remedy_code", &Trial::remedy_code)
      .def_ro("remedy_globals", &Trial::remedy_globals)
      .def_ro("repeated_modules", &Trial::repeated_modules)
      .def_ro("steps", &Trial::steps)
      .def_ro("move_weights", &Trial::move_weights)
      .def_prop_ro("jitter_factor", &Trial::jitter_factor)
      .def_ro("warn_only", &Trial::warn_only)
      .def_ro("float64", &Trial::float64)
      .def_ro("weight_jitter", &Trial::weight_jitter)
      .def_ro("weight_jitter_seed", &Trial::weight_jitter_seed)
      .def_ro("restored", &Trial::restored)
      .def_ro("watched", &Trial::watched)
      .def_ro("reset_between_steps", &Trial::reset_between_steps)
      .def_ro("layout", &Trial::layout)
      .def_prop_ro("cast_weights",
                   [](const Trial& self) { return self.cast_weights && !self.float64; })
      .def_prop_ro("tracing", [](const Trial& self) { return name(self.tracing); })
      .def_prop_ro("may_compile", &Trial::may_compile)
      .def_prop_ro("shares_batches", &Trial::shares_batches)
      .def_prop_ro("graph_key", graph_key)
      .def_prop_ro("disables", &Trial::disables)
      .def_prop_ro("enables", &Trial::enables)
      .def_prop_ro("forces_flavour", &Trial::forces_flavour)
      .def_prop_ro("bypasses_all", &Trial::bypasses_all)
      .def("bypasses", &Trial::bypasses, nb::arg("region"))
      .def(
          "has",
          [](const Trial& self, std::string_view id) { return self.has(parse<Intervention>(id)); },
          nb::arg("intervention"));
}

}  // namespace gradparity
