#include "bind_libraries.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cases/deepspeed.h"

namespace nb = nanobind;

namespace gradparity {
namespace {

using Text = const std::string&;

auto members(const DeepSpeedSetup& setup) { return std::pair{setup.json, setup.notes}; }

class PythonStore : public Store {
 public:
  void put(Text key, Text bytes) override {
    store_.attr("put")(key, nb::bytes(bytes.data(), bytes.size()));
  }
  std::optional<std::string> get(Text key) override {
    const nb::object value = store_.attr("get")(key);
    if (value.is_none()) return {};
    const auto bytes = nb::cast<nb::bytes>(value);
    return std::string(bytes.c_str(), bytes.size());
  }
  void erase(Text key) override { store_.attr("erase")(key); }

 private:
  nb::object store_ = nb::module_::import_("gradparity.modes.torchrun").attr("Store")();
};

}  // namespace

void bind_deepspeed(nb::module_& module) {
  module.def("zero_setup", [](const Trial& trial, const Options& options, int64_t elements) {
    Mode mode = trial.mode;
    // A float64 trial must not be cast back to 16 bits.
    if (trial.float64) mode.precision = Precision::fp32;
    return members(zero_setup(options.deepspeed_json, mode, options.device, elements));
  });
  module.def("checkpoint_setup", [](const Trial& trial, const Options& options) {
    return members(checkpoint_setup(options.deepspeed_json, trial.mode.checkpoint,
                                    std::ssize(trial.layout.blocks)));
  });
}

std::unique_ptr<Store> torchrun_store() { return std::make_unique<PythonStore>(); }

}  // namespace gradparity
