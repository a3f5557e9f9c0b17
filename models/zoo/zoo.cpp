#include "zoo/zoo.h"

#include "cases/error.h"
// Each architecture is a header, so that LibTorch's headers are compiled once for all of them.
#include "zoo/bart.h"
#include "zoo/gpt2.h"
#include "zoo/llama.h"
#include "zoo/opt.h"
#include "zoo/t5.h"
#include "zoo/vit.h"

namespace gradparity::zoo {
namespace {

struct Architecture {
  const char* type;
  const char* python_class;
  bool encoder_decoder;
  const char* small;
  std::shared_ptr<Model> (*make)(Config&);
};

template <class Kind>
constexpr Architecture describe(const char* type, const char* python_class, bool encoder_decoder) {
  return {type, python_class, encoder_decoder, Kind::small,
          [](Config& config) -> std::shared_ptr<Model> { return std::make_shared<Kind>(config); }};
}

constexpr std::array architectures{
    describe<bart::ForConditionalGeneration>("bart", "BartForConditionalGeneration", true),
    describe<gpt2::LmHeadModel>("gpt2", "GPT2LMHeadModel", false),
    describe<llama::ForCausalLm>("llama", "LlamaForCausalLM", false),
    describe<opt::ForCausalLm>("opt", "OPTForCausalLM", false),
    describe<t5::ForConditionalGeneration>("t5", "T5ForConditionalGeneration", true),
    describe<vit::ForImageClassification>("vit", "ViTForImageClassification", false),
};

const Architecture& find(const std::string& type) {
  for (const Architecture& architecture : architectures) {
    if (type == architecture.type) return architecture;
  }
  throw unknown("native model type", type, model_types());
}

}  // namespace

std::vector<std::string> model_types() {
  std::vector<std::string> types;
  types.reserve(architectures.size());
  for (const Architecture& architecture : architectures) types.emplace_back(architecture.type);
  return types;
}

Config small_config(const std::string& type) {
  const Architecture& architecture = find(type);
  return Config::parse(architecture.small, "native:" + type)
      .with(c10::str(R"({"model_type": ")", type, R"(", "architectures": [")",
                     architecture.python_class, R"("]})"));
}

std::shared_ptr<Model> make_model(const Config& config) {
  Config options = config.with("{}");
  if (!options.contains("model_type")) options.refuse("model_type", "but is needed");
  const std::string type = options.text("model_type", "");
  const Architecture& architecture = find(type);
  options.only("architectures", c10::str("[\"", architecture.python_class, "\"]"));
  options.only("is_encoder_decoder", architecture.encoder_decoder ? "true" : "false");
  options.only("pruned_heads", "{}");
  for (const char* key :
       {"add_cross_attention", "is_decoder", "tie_encoder_decoder", "torchscript"}) {
    options.only(key, "false");
  }
  std::shared_ptr<Model> model = architecture.make(options);
  options.refuse_unread();
  return model;
}

}  // namespace gradparity::zoo
