#include "benchmarks/train/run.hpp"
#include "models/llama/model.hpp"

namespace accelbench::train {
namespace {

using llama::Config;

/// PyTorch's defaults, and no clipping.
constexpr training::Optimiser kOptimiser{.beta2 = 0.999F, .decay = 0.01F, .clip = 0};
constexpr double kRate = 1e-4;

void complete(training::Task& task, const Config& config, int64_t sequence, double rate,
              int64_t global_batch) {
  task.model = std::make_shared<llama::Model>(config, sequence);
  task.feed = training::random_vectors(sequence, config.width, config.vocabulary, task.origin.seed);
  task.settings.optimiser = kOptimiser;
  task.rate = training::constant_rate(rate);
  task.fixed_samples = global_batch;
}

Workload workload_of(const Fields& params) {
  Workload made{.task = common_task(params), .flop_convention = "torchtitan"};
  Config config = Config::decoder(params.text("model"));
  config.layers = params.integer("layers");
  const int64_t global_batch = made.task.settings.global_batch();
  complete(made.task, config, params.integer("sequence"), params.number("lr"), global_batch);
  if (params.is("recipe", "reference"))
    follow_reference_recipe(made.task, params.number("lr"), global_batch);

  // The formula's weights make attention matter, and the rate makes each update show in the loss.
  made.rehearsal.task = {.origin = {.formula = true}, .steps = 3};
  complete(made.rehearsal.task, Config::decoder("tiny"), /*sequence=*/128, /*rate=*/1e-3,
           /*global_batch=*/4);
  return made;
}

void resolve(Fields& params) {
  if (params.is("layers", "auto"))
    params.set("layers", Config::decoder(params.text("model")).layers);
  resolve_common(params, kRate, DType::bf16, params.integer("sequence"));
}

const Registration kDecoder(training_benchmark<workload_of>({
    .name = "train.decoder",
    .summary =
        "Training steps of the 3.35B decoder that stands in for Pi0 in openpi's pull request 858",
    .parameters = with_common_parameters(
        {choice_parameter("model", {"full", "tiny"}, "the 3.35B model or a small one").shown(),
         integer_parameter("layers", "auto", "blocks; auto is the model's", 1, Config::kMostLayers)
             .or_word("auto"),
         integer_parameter("sequence", "512", "vectors in a sample", 2, 1 << 20).shown()},
        {.batch = "16",
         .steps = "25",
         .dtypes = {"bf16", "fp32", "fp8"},
         .parallels = {"ddp", "fsdp", "hsdp"}}),
    .resolve = resolve,
}));

}  // namespace
}  // namespace accelbench::train
