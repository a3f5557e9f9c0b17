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
  module.def("zero_setup", [](Text config, Text precision, Text parallel, Text step, Text device,
                              int64_t elements) {
    const Mode mode{.precision = parse<Precision>(precision),
                    .parallel = parse<Parallel>(parallel),
                    .step = parse<Step>(step)};
    return members(zero_setup(config, mode, parse<Device>(device), elements));
  });
  module.def("checkpoint_setup", [](Text config, Text flavour, int64_t blocks) {
    return members(checkpoint_setup(config, parse<Checkpoint>(flavour), blocks));
  });
}

std::unique_ptr<Store> torchrun_store() { return std::make_unique<PythonStore>(); }

}  // namespace gradparity
