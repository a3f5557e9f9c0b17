#include "reports/report_json.h"

#include <nlohmann/json.hpp>

#include <cfloat>
#include <cmath>
#include <span>
#include <utility>

#include "cases/json_file.h"
#include "reports/scripts.h"
#include "reports/text.h"

namespace gradparity {
namespace {

using Stored = nlohmann::ordered_json;

// Each `fields` lists the stored members of one struct, for both directions. `io` takes a key, the
// member and how it is stored.

enum Presence {
  optional,  ///< A reader keeps the default if it is absent.
  required,
  nullable  ///< Optional, and written as null when it is empty or 0.
};

template <class Struct, class Type>
concept Is = std::same_as<std::remove_const_t<Struct>, Type>;

/// An axis that is newer than the report keeps its plain value.
void fields(auto& io, Is<Mode> auto& mode) {
  each_axis([&]<class Enum>(Enum Mode::* axis) { io(Names<Enum>::what, mode.*axis); });
}

void fields(auto& io, Is<Remedy> auto& remedy) {
  io("text", remedy.text, required);
  io("verified", remedy.verified);
  io("code", remedy.code, nullable);
}

void fields(auto& io, Is<Fact> auto& fact) {
  io("kind", fact.kind, required);
  io("text", fact.text);
  io("operator", fact.op, nullable);
  io("module", fact.module, nullable);
  io("file", fact.file, nullable);
  io("line", fact.line, nullable);
  io("origin", fact.origin);
}

void fields(auto& io, Is<Script> auto& script) {
  io("path", script.path, required);
  io("text", script.text, required);
}

void fields(auto& io, Is<Finding> auto& finding) {
  io("kind", finding.kind, required);
  io("cause", finding.cause);
  io("message", finding.message);
  io("module", finding.module, nullable);
  io("file", finding.file, nullable);
  io("line", finding.line, nullable);
  io("source", finding.source, nullable);
  io("tensors", finding.tensors);
  io("evidence", finding.evidence);
  io("remedy", finding.remedy);
  io("error", finding.error);
  io("fact", finding.fact);
  io("script", finding.script, nullable);
}

void fields(auto& io, Is<Measurement> auto& measurement) {
  io("experiment", measurement.experiment, required);
  io("passed", measurement.passed, required);
  io("in_fp32", measurement.in_fp32);
  io("tensor", measurement.tensor, nullable);
  io("error", measurement.error);
  io("noise", measurement.noise);
  io("detail", measurement.detail, nullable);
}

void fields(auto& io, Is<GradCounts> auto& grads) {
  io("compared", grads.compared);
  io("missing", grads.missing);
  io("wrong", grads.wrong);
  io("unused", grads.unused);
}

void fields(auto& io, Is<Memory> auto& memory) {
  io("control", memory.control, required);
  io("checkpointed", memory.checkpointed, required);
  io("control_peak", memory.control_peak, nullable);
  io("checkpointed_peak", memory.checkpointed_peak, nullable);
}

void fields(auto& io, Is<LayerError> auto& layer) {
  io("layer", layer.layer, required);
  io("error", layer.error);
  io("missing", layer.missing);
}

void fields(auto& io, Is<CaseResult> auto& result) {
  io("mode", result.mode, required);
  io("compared", result.compared);
  io("status", result.status, required);
  io("reason", result.reason, nullable);
  io("cleared", result.cleared, nullable);
  io("experiments", result.experiments);
  io("grads", result.grads);
  io("findings", result.findings);
  io("notes", result.notes);
  io("memory", result.memory);
  io("regions", result.regions);
  io("flavours", result.flavours);
  io("uncovered", result.uncovered);
  io("unreached", result.unreached);
  io("layers", result.layers);
  io("output", result.output);
  io("reproduce", result.reproduce);
  io("seconds", result.seconds);
  io("taken_over", result.taken_over);
  io("expectation", result.expectation, nullable);
  io("expected_causes", result.expected_causes);
}

void fields(auto& io, Is<ModelResult> auto& model) {
  io("subject", model.subject, required);
  Status derived = status(model);
  io("status", derived);
  io("class", model.model_class, nullable);
  io("parameters", model.parameters, nullable);
  io("notes", model.notes);
  io("config", model.config, nullable);
  io("output", model.output);
  io("cases", model.cases, required);
  // Many cases share a script, so each is stored once.
  if constexpr (std::is_const_v<std::remove_reference_t<decltype(model)>>) {
    io("scripts", scripts_of(model));
  } else {
    std::vector<Script> scripts;
    io("scripts", scripts);
    give_scripts(scripts, model);
  }
}

void fields(auto& io, Is<Share> auto& share) {
  io("index", share.shard.index, required);
  io("count", share.shard.count, required);
  io("plan", share.plan, required);
  io("places", share.places, required);
  io("cases", share.cases, required);
}

template <class T>
concept Maybe = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept List = std::ranges::range<T> && !std::same_as<T, std::string>;

template <class T>
Stored store(const T& value);

struct Writer {
  Stored::object_t& object;

  template <class T>
  void operator()(std::string_view key, const T& member, Presence presence = optional) {
    const bool null = presence == nullable && member == T{};
    object.emplace_back(key, null ? Stored() : store(member));
  }
};

template <class T>
Stored store(const T& value) {
  if constexpr (Named<T>) {
    return name(value);
  } else if constexpr (std::floating_point<T>) {
    return std::isfinite(value) ? value : DBL_MAX;  // JSON has no infinity.
  } else if constexpr (std::integral<T> || std::same_as<T, std::string>) {
    return value;
  } else if constexpr (Maybe<T>) {
    return value ? store(*value) : Stored();
  } else if constexpr (List<T>) {
    Stored list = Stored::array();
    for (const auto& item : value) list.push_back(store(item));
    return list;
  } else {
    Stored object = Stored::object();
    Writer writer{object.get_ref<Stored::object_t&>()};
    // Reserve first: growing would copy every member, since the keys are const.
    size_t count = 0;
    auto counter = [&](auto&&...) { ++count; };
    fields(counter, value);
    writer.object.reserve(count);
    fields(writer, value);
    return object;
  }
}

template <class T>
void load(const Json& json, T& value);

struct Reader {
  const Json& object;

  void operator()(std::string_view key, auto& member, Presence presence = optional) {
    if (const auto json = presence == required ? object.at(key) : object.find(key)) {
      load(*json, member);
    }
  }
};

template <class T>
void load(const Json& json, T& value) {
  if constexpr (Named<T>) {
    value = json.named<T>();
  } else if constexpr (std::same_as<T, bool>) {
    value = json.boolean();
  } else if constexpr (std::floating_point<T>) {
    value = json.number();
  } else if constexpr (std::integral<T>) {
    value = json.integer(std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
  } else if constexpr (std::same_as<T, std::string>) {
    value = json.text();
  } else if constexpr (Maybe<T>) {
    load(json, value.emplace());
  } else if constexpr (List<T>) {
    for (const Json& item : json.items()) load(item, value.emplace_back());
  } else {
    Reader reader{json};
    fields(reader, value);
    if constexpr (std::same_as<T, CaseResult>) {
      // A report of 0.1.0 has no "compared", and marks a port by its command alone.
      if (!json.find("compared") && value.reproduce.starts_with("gradparity port "))
        value.compared = Compared::port;
    }
  }
}

/// Indents down to the cases, and gives each of them one line: a third smaller, and fit for grep.
void print(const Stored& value, size_t depth, std::string& out) {
  constexpr size_t kDepthOfCases = 4;
  if (depth == kDepthOfCases || value.is_primitive() || value.empty()) {
    out += value.dump(-1, ' ', false, Stored::error_handler_t::replace);
    return;
  }
  char before = value.is_object() ? '{' : '[';
  for (const auto& member : value.items()) {
    out.append({std::exchange(before, ','), '\n'}).append(depth + 1, ' ');
    if (value.is_object()) out += json_string(member.key()) + ": ";
    print(member.value(), depth + 1, out);
  }
  out.append("\n").append(depth, ' ') += value.is_object() ? '}' : ']';
}

std::string document(const Report& report, std::span<const ModelResult> models,
                     const std::optional<Share>& share) {
  Stored root{{"schema", kReportSchema},
              {"origin", kGeneratedMark},
              {"environment", report.environment},
              {"shard", store(share)}};
  root["models"] = store(models);
  std::string out;
  print(root, 0, out);
  return out + '\n';
}

}  // namespace

std::string to_json(const Report& report) { return document(report, report.models, report.share); }

std::string to_json(const Report& report, const ModelResult& model) {
  return document(report, {&model, 1}, std::nullopt);
}

Report report_from_json(std::string_view text) {
  return report_from_json(Json::parse(text, "report.json"));
}

Report report_from_json(const Json& document) {
  document.allow_schema(kReportSchema);
  if (!document.find("schema") || !document.find("models")) {
    document.refuse("not a gradparity report: it needs the keys 'schema' and 'models'");
  }
  Report report;
  if (const auto environment = document.find("environment")) {
    for (const auto& [key, value] : environment->members()) report.environment[key] = value.text();
  }
  Reader reader{document};
  reader("shard", report.share);
  reader("models", report.models);
  return report;
}

}  // namespace gradparity
