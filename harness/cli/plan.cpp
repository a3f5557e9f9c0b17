#include "plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/deepspeed.h"
#include "cases/planning.h"
#include "cases/subject.h"
#include "cases/suite.h"
#include "schedule/torchrun.h"

namespace gradparity::cli {
namespace {

template <Named Enum>
std::vector<std::string> choices() {
  return {Names<Enum>::values.begin(), Names<Enum>::values.end()};
}

void add(std::vector<Request>& requests, Request request) {
  const auto same = std::ranges::find_if(requests, [&](const Request& other_request) {
    return other_request.subject == request.subject && other_request.options == request.options;
  });
  if (same == requests.end()) {
    requests.push_back(std::move(request));
    return;
  }
  same->defaulted.merge(request.defaulted);
  for (const Mode& mode : request.modes) {
    if (!std::ranges::contains(same->modes, mode)) same->modes.push_back(mode);
  }
}

bool uses_deepspeed(const Request& request) {
  return std::ranges::any_of(request.modes, uses_zero) ||
         std::ranges::any_of(request.modes, uses_deepspeed_checkpoint);
}

void take_ranks_from(const Rank& torchrun, const Arguments& arguments,
                     std::vector<Request>& requests) {
  if (arguments.has("ranks") && options_of(arguments).ranks != torchrun.count) {
    throw UsageError{fmt::format("--ranks is {}, but torchrun started {}", arguments.text("ranks"),
                                 torchrun.count)};
  }
  for (Request& request : requests) request.options.ranks = torchrun.count;
}

}  // namespace

std::vector<Flag> plan_flags() {
  std::vector<Flag> flags;
  for (const AxisHelp& axis : axis_help()) {
    flags.push_back(
        {axis.axis, "LIST",
         fmt::format("{}, or all (default: {})", fmt::join(axis.values, ", "), axis.defaults),
         axis.values});
  }
  const Options usual;
  flags.insert(
      flags.end(),
      {{"ranks", "N", fmt::format("processes in a distributed mode (default: {})", usual.ranks)},
       {"deepspeed-config", "FILE",
        "for the zero and deepspeed modes; it also sets the default axes"},
       {"compile-backend", "NAME",
        "for --compile, such as aot_eager (default: torch's own, inductor)"},
       {"device", "NAME", "cpu, cuda or xla (default: cpu)", choices<Device>()},
       {"size", "NAME", "shrunk or full, for transformers subjects (default: shrunk)",
        choices<Size>()},
       {"pretrained", "", "load the real weights of a folder or a hub id"},
       {"trust-remote-code", "", "run model code that comes with a config"},
       {"python", "EXE", "check the libraries of this interpreter"},
       {"seed", "N", "for weights, batches and dropout (default: 0)"},
       {"batches", "N", "run at most this many of a subject's own batches (default: up to 32)"},
       {"timeout", "SECONDS",
        fmt::format("for a build, and for each step (default: {})", usual.timeout)}});
  return flags;
}

Axes axes_of(const Arguments& arguments) {
  Axes axes;
  for (const AxisHelp& help : axis_help()) {
    if (arguments.has(help.axis)) {
      axes[help.axis] = fmt::to_string(fmt::join(arguments.flags.at(help.axis), ","));
    }
  }
  return axes;
}

Options options_of(const Arguments& arguments) {
  Options options;
  options.device = parse<Device>(arguments.text("device", "cpu"));
  options.size = parse<Size>(arguments.text("size", "shrunk"));
  options.pretrained = arguments.has("pretrained");
  options.trust_remote_code = arguments.has("trust-remote-code");
  options.seed = arguments.integer("seed", options.seed, 0, UINT32_MAX);
  options.ranks = static_cast<int>(arguments.integer("ranks", options.ranks, 1, 64));
  options.batches = static_cast<int>(arguments.integer("batches", 0, 1, kMostBatches));
  options.steps = static_cast<int>(arguments.integer("steps", options.steps, 2, kMostBatches));
  options.timeout = arguments.seconds("timeout", options.timeout);
  options.python = arguments.text("python");
  options.compile_backend = arguments.text("compile-backend");
  options.deepspeed_config = arguments.text("deepspeed-config");
  return options;
}

std::vector<Request> plan(const std::vector<std::string>& subjects, const Arguments& arguments,
                          Hosts& hosts) {
  const Axes axes = axes_of(arguments);
  Options options = options_of(arguments);
  if (arguments.has("deepspeed-config")) {
    options.deepspeed_json = read_deepspeed_config(options.deepspeed_config);
  }
  // Validate all that needs no host first, since starting a host takes seconds.
  std::vector<Request> given;
  for (const std::string& subject : subjects) {
    if (parse_subject(subject).source == Source::suite) {
      for (Request& request : read_suite(subject, axes, options))
        given.push_back(std::move(request));
    } else {
      for (Request& request : requests_for(subject, axes, options))
        given.push_back(std::move(request));
    }
  }
  if (arguments.has("deepspeed-config") && std::ranges::none_of(given, uses_deepspeed)) {
    throw UsageError{
        "no case would use --deepspeed-config: choose a zero wrapper or a deepspeed variant"};
  }
  const auto compiles = [](const Request& request) {
    return std::ranges::any_of(request.modes,
                               [](const Mode& mode) { return mode.compile != Compile::off; });
  };
  if (arguments.has("compile-backend") && std::ranges::none_of(given, compiles)) {
    throw UsageError{
        "no case would use --compile-backend: add --compile blocks or --compile whole"};
  }
  if (const auto rank = torchrun_rank()) take_ranks_from(*rank, arguments, given);
  std::vector<Request> requests;
  for (const Request& request : given) {
    // Only the answer would wait for the host's imports, and a user's function needs none.
    WarmParent& parent = hosts.parent(request);
    const bool is_function = parse_subject(request.subject).source == Source::python;
    for (const std::string& subject :
         is_function ? std::vector{request.subject} : parent.expand(request)) {
      add(requests, {subject, request.modes, request.options, request.defaulted});
    }
  }
  return requests;
}

}  // namespace gradparity::cli
