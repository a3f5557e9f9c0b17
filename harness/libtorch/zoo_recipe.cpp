#include <fmt/core.h>

#include <filesystem>

#include "cases/error.h"
#include "subjects.h"
#include "zoo/model.h"
#include "zoo/zoo.h"

namespace gradparity::native {
namespace {

namespace fs = std::filesystem;

Subject as_subject(const std::shared_ptr<zoo::Model>& model) {
  // As in a user's model, a tied weight is then known by each of its names.
  const auto modules = model->named_modules();
  for (const auto& [alias, owner] : model->tied_names()) {
    auto* module = modules[alias.substr(0, alias.rfind('.'))]->as<zoo::Weighted>();
    module->register_parameter("weight", module->weight());
  }
  return {.model = model,
          .batch =
              [model](int) {
                return model->batch(at::randint(INT32_MAX, {}, at::kLong).item<int64_t>());
              },
          .forward =
              [model](const Batch& batch) {
                const zoo::Output output = model->forward(batch);
                return Batch{{"loss", output.loss}, {"logits", output.logits}};
              },
          .enable_checkpointing = [model](Flavour flavour) { model->set_checkpointing(flavour); }};
}

}  // namespace

Recipe zoo_recipe(const std::string& place, const Options& options) {
  const bool stored = !std::ranges::contains(zoo::model_types(), place) &&
                      (place.find_first_of("./") != std::string::npos || fs::exists(place));
  zoo::Config config = stored ? zoo::Config::read(place) : zoo::small_config(place);
  if (!stored && (options.pretrained || options.size == Size::full)) {
    throw UsageError{fmt::format(
        "native:{} is a small built-in config: --pretrained and --size full need native:DIR",
        place)};
  }
  std::string note = options.pretrained ? "pretrained weights" : "full size, random weights";
  if (!stored) note = "built-in small config, random weights";
  if (stored && !options.pretrained && options.size == Size::shrunk) note = config.shrink();
  fs::path weights;
  if (stored) {
    const fs::path file =
        fs::absolute(fs::is_directory(place) ? fs::path(place) / "config.json" : fs::path(place));
    files_read().insert(file);
    if (options.pretrained) weights = file.parent_path();
  }
  const std::string text = config.json();
  const std::string type = config.text("model_type", "");
  const auto build = [config = std::make_shared<zoo::Config>(std::move(config)), weights] {
    const std::shared_ptr<zoo::Model> model = zoo::make_model(*config);
    if (!weights.empty()) zoo::load_weights(*model, weights);
    return as_subject(model);
  };
  return {build, /*self_contained=*/true, "from the LibTorch zoo; " + note, text, type};
}

}  // namespace gradparity::native
