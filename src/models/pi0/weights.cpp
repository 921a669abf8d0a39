#include "models/pi0/weights.hpp"

namespace accelbench::pi0 {
namespace {

using models::WeightLoader;
using Bias = WeightLoader::Bias;

LayerNormWeights load_layer_norm(WeightLoader& load, const std::string& name, int64_t width) {
  return {load.tensor(name + ".weight", {width}), load.tensor(name + ".bias", {width})};
}

GemmaLayer load_up_to_qkv(WeightLoader& load, const std::string& layer, const Tower& tower) {
  const std::string attention = layer + "self_attn.";
  return {.attention_norm = load.tensor(layer + "input_layernorm.weight", {tower.width}),
          .qkv = load.matrix({{attention + "q_proj", tower.heads * kGemmaHeadSize},
                              {attention + "k_proj", kGemmaHeadSize},
                              {attention + "v_proj", kGemmaHeadSize}},
                             tower.width, Bias::without)};
}

GemmaLayer load_gemma_layer(WeightLoader& load, const std::string& layer, const Tower& tower,
                            bool quantise_mlp) {
  const auto mlp_matrix = [&](const std::vector<WeightLoader::Part>& parts, int64_t k) {
    return quantise_mlp ? load.quantised_matrix(parts, k) : load.matrix(parts, k, Bias::without);
  };
  GemmaLayer loaded = load_up_to_qkv(load, layer, tower);
  loaded.out = load.matrix({{layer + "self_attn.o_proj", tower.width}},
                           tower.heads * kGemmaHeadSize, Bias::without);
  loaded.mlp_norm = load.tensor(layer + "post_attention_layernorm.weight", {tower.width});
  loaded.gate_up = mlp_matrix(
      {{layer + "mlp.gate_proj", tower.mlp}, {layer + "mlp.up_proj", tower.mlp}}, tower.width);
  loaded.down = mlp_matrix({{layer + "mlp.down_proj", tower.width}}, tower.mlp);
  return loaded;
}

}  // namespace

Weights::Weights(Device* device, const Sizes& model_sizes, DType model_precision,
                 const models::WeightSource& source)
    : sizes(model_sizes), precision(model_precision), arena_(device) {
  WeightLoader load(device, arena_, activation_dtype(precision), source);
  load_vision(load);
  load_gemmas(load);

  const int64_t width = sizes.expert.width;
  state_proj = load.matrix({{"state_proj", width}}, kActionSize, Bias::with);
  action_in = load.matrix({{"action_in_proj", width}}, kActionSize, Bias::with);
  time_mlp_in = load.matrix({{"action_time_mlp_in", width}}, 2 * width, Bias::with);
  time_mlp_out = load.matrix({{"action_time_mlp_out", width}}, width, Bias::with);
  expert_norm = load.tensor(names::kExpert + "norm.weight", {width});
  action_out = load.matrix({{"action_out_proj", kActionSize}}, width, Bias::with);
  load.fold_gain(action_out, expert_norm);
  scratch_bytes_ = load.scratch_bytes();
}

void Weights::load_vision(WeightLoader& load) {
  using Patches = ops::CutPatches;
  const int64_t width = sizes.vision.width;
  const int64_t mlp = sizes.vision.mlp;
  const int64_t padded_mlp = sizes.vision.padded_mlp();
  patch =
      load.padded_matrix({names::kVision + "embeddings.patch_embedding", width},
                         {3, Patches::kPatchSide, Patches::kPatchSide}, width, Patches::kPadded);
  positions =
      load.tensor(names::kVision + "embeddings.position_embedding.weight", {kImageTokens, width});
  for (int64_t index = 0; index < sizes.vision.layers; ++index) {
    const std::string layer = names::layer(names::kVision + "encoder.", index);
    const std::string attention = layer + "self_attn.";
    vision.push_back(
        {.attention_norm = load_layer_norm(load, layer + "layer_norm1", width),
         .qkv = load.matrix({{attention + "q_proj", width},
                             {attention + "k_proj", width},
                             {attention + "v_proj", width}},
                            width, Bias::with),
         .out = load.matrix({{attention + "out_proj", width}}, width, Bias::with),
         .mlp_norm = load_layer_norm(load, layer + "layer_norm2", width),
         .fc1 = load.padded_matrix({layer + "mlp.fc1", mlp}, {width}, padded_mlp, width),
         .fc2 = load.padded_matrix({layer + "mlp.fc2", width}, {mlp}, width, padded_mlp)});
  }
  vision_norm = load_layer_norm(load, names::kVision + "post_layernorm", width);
  projector = load.matrix({{names::kProjector + "linear", sizes.prefix.width}}, width, Bias::with);
}

void Weights::load_gemmas(WeightLoader& load) {
  text_table = load.tensor(names::kTextTable + "weight", {sizes.vocabulary, sizes.prefix.width});
  for (int64_t index = 0; index < sizes.prefix.layers; ++index) {
    const std::string layer = names::layer(names::kPrefix, index);
    const bool last = index + 1 == sizes.prefix.layers;
    prefix.push_back(last ? load_up_to_qkv(load, layer, sizes.prefix)
                          : load_gemma_layer(load, layer, sizes.prefix, precision == DType::fp8));

    GemmaLayer& added = expert.emplace_back(
        load_gemma_layer(load, names::layer(names::kExpert, index), sizes.expert, false));
    load.fold_gain(added.qkv, added.attention_norm);
    load.fold_gain(added.gate_up, added.mlp_norm);
  }
}

models::WeightSource synthetic_weights(int64_t seed) {
  return {.synthetic = [seed](const std::string& name, const models::Shape& shape) {
    // Gemma's norms add the one themselves.
    const bool in_tower = name.find("vision_tower") != std::string::npos;
    return models::reference_values(name, shape, seed, in_tower ? 1 : 0);
  }};
}

}  // namespace accelbench::pi0
