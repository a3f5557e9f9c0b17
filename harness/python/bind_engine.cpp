#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <set>

#include "bind_command.h"
#include "bind_copying.h"
#include "bind_evaluation.h"
#include "bind_libraries.h"
#include "bind_recorder.h"
#include "bind_state_walk.h"
#include "bind_trial.h"
#include "cases/deepspeed.h"
#include "cases/known.h"
#include "cases/subject.h"
#include "schedule/cuda_driver.h"
#include "schedule/serve.h"
#include "schedule/torchrun.h"
#include "schedule/warm_parent.h"

namespace nb = nanobind;

namespace gradparity {
namespace {

/// The model of a known failure is built as a user's own is.
SubjectName resolved(const std::string& subject) {
  SubjectName parsed = parse_subject(subject);
  if (parsed.source != Source::known) return parsed;
  const KnownFailure& known = known_failure(parsed.place);
  return {Source::known, "gradparity.known." + known.module, known.function};
}

/// Before Python 3.12, an error that C code raised and no handler has seen is still a bare message.
nb::object exception_of(nb::python_error& error) {
  error.restore();
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return nb::steal(value);
}

/// Forwards to gradparity.host.Host, and turns what that raises into HostError.
class PythonHost : public Host {
 public:
  explicit PythonHost(nb::object host) : host_(std::move(host)) {}

  std::vector<std::string> expand(const std::string& subject) override {
    if (parse_subject(subject).source != Source::transformers) return {subject};
    return nb::cast<std::vector<std::string>>(call("expand", subject));
  }

  std::map<std::string, std::string> warm(const std::vector<Request>& requests) override {
    bool builds_architectures = false;
    std::vector<std::string> files;
    std::set<std::string> modules;
    for (const Request& request : requests) {
      if (request.options.loads_in_trials) continue;
      const SubjectName parsed = resolved(request.subject);
      if (parsed.source == Source::known) {
        modules.insert(parsed.place);
      } else if (parsed.source == Source::transformers) {
        builds_architectures = true;
      } else {
        files.push_back(parsed.place);
      }
      if (request.options.device == Device::xla) modules.insert("gradparity.modes.xla_adapter");
      for (const Mode& mode : request.modes) {
        for (const AxisValue& chosen : axis_values(mode)) modules.emplace(chosen.imports);
      }
      modules.erase("");
      if (!request.options.compile_backend.empty())
        call("check_compile_backend", request.options.compile_backend);
      if (const Options& given = request.options; !given.deepspeed_json.empty()) {
        call("check_deepspeed", given.deepspeed_config,
             zero_setup(given.deepspeed_json, {.parallel = Parallel::zero3}, given.device, 1).json);
      }
    }
    if (torchrun_rank()) nb::module_::import_("gradparity.modes.torchrun").attr("serve")();
    return nb::cast<std::map<std::string, std::string>>(
        call("warm", builds_architectures, files, std::vector(modules.begin(), modules.end()),
             requests.at(0).options));
  }

  pid_t fork() override {
    PyOS_BeforeFork();
    const pid_t pid = ::fork();
    pid == 0 ? PyOS_AfterFork_Child() : PyOS_AfterFork_Parent();
    return pid;
  }

  std::unique_ptr<Store> join() override { return torchrun_store(); }

  bool open(const std::string& subject, const Options& options) override {
    const SubjectName parsed = resolved(subject);
    return nb::cast<bool>(call("open", parsed.place, parsed.function, options));
  }

  void open_self_test() override { call("open_self_test", Options{}); }

  void evaluate(const port::Given& given, port::Evaluation& seen) override {
    call("evaluate", nb::cast(&given, nb::rv_policy::reference),
         nb::cast(&seen, nb::rv_policy::reference));
  }

  void convert(const std::string& function, const port::Given& given,
               port::Evaluation& seen) override {
    const SubjectName parsed = parse_subject(function);
    call("convert", parsed.place, parsed.function, nb::cast(&given, nb::rv_policy::reference),
         nb::cast(&seen, nb::rv_policy::reference));
  }

  std::vector<std::string> sources() override {
    return nb::cast<std::vector<std::string>>(call("sources"));
  }

  void warm_compiler() override { call("warm_compiler"); }
  bool tune(const Trial& trial) override { return nb::cast<bool>(call("tune", trial)); }

  void begin(const Trial& trial, const Rank& rank, Recorder& recorder) override {
    call("begin", trial, rank, nb::cast(&recorder, nb::rv_policy::reference));
  }
  void train(const Pass& pass) override { call("train", pass.batches, pass.loss_scale, pass.last); }
  void collect(double divisor) override { call("collect", divisor); }
  void update(std::optional<uint64_t> seed) override { call("update", seed); }
  void end() override { call("end"); }
  bool unload() override { return nb::cast<bool>(call("unload")); }

 private:
  template <class... Arguments>
  nb::object call(const char* method, const Arguments&... arguments) {
    try {
      return host_.attr(method)(nb::cast(arguments, nb::rv_policy::copy)...);
    } catch (nb::python_error& error) {
      throw HostError(failure_of(nb::cast<PyFailure>(host_.attr("explain")(exception_of(error)))));
    }
  }

  nb::object host_;
};

}  // namespace
}  // namespace gradparity

NB_MODULE(_engine, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace gradparity;
  bind_trial(module);
  bind_recorder(module);
  bind_state_walk(module);
  bind_copying(module);
  bind_command(module);
  bind_evaluation(module);
  bind_deepspeed(module);
  nb::enum_<Use>(module, "Use")
      .value("imported", Use::imported)
      .value("searched_for_module", Use::searched_for_module)
      .value("searched_for_packages", Use::searched_for_packages)
      .value("not_listed", Use::not_listed)
      .value("variable", Use::variable);
  module.def("log_access",
             [](Use use, const nb::bytes& name) { accesses::add(use, name.c_str()); });
  module.def(
      "unlogged",
      [](const nb::callable& function, const nb::args& arguments) {
        const accesses::Pause pause;
        return function(*arguments);
      },
      nb::sig("def unlogged(function: collections.abc.Callable, *args: typing.Any) -> typing.Any"));
  module.def("nearest", nearest);
  module.def("host_environment",
             [](const std::string& device) { return host_environment(parse<Device>(device)); });
  module.def("cuda_has_started", cuda_has_started);
  module.def("serve", [](nb::object host, int fd) {
    PythonHost adapter(std::move(host));
    serve(adapter, fd);
  });
}
