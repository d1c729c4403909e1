#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "samples.hpp"
#include "support/scratch_folder.hpp"
#include "trainer.hpp"

namespace {

using Floats = std::vector<float>;

Floats download(const tk::StateTensor& tensor) {
  Floats values(tensor.view.shape().count());
  tk::detail::download("test", tk::detail::Bytes(tensor.view), values.data());
  return values;
}

void upload(const tk::StateTensor& tensor, const Floats& values) {
  tk::detail::upload("test", values.data(), tk::detail::Bytes(tensor.view));
}

/// Element i is sin(0.37 i^2 + the name's length) / 2, and one more in a norm's weight.
void fill(const tk::StateTensor& tensor) {
  Floats values(tensor.view.shape().count());
  for (double i = 0; float& value : values) {
    value = static_cast<float>(std::sin(0.37 * i * i + tensor.name.size()) / 2 +
                               tensor.name.ends_with("norm.weight"));
    ++i;
  }
  upload(tensor, values);
}

Config tiny(const std::string& more_fields) {
  const tk::test::ScratchFolder folder;
  return read_config(folder.write("config.json", R"({"model_type": "llama", "vocab_size": 11,
      "hidden_size": 12, "intermediate_size": 20, "num_hidden_layers": 2, "head_dim": 8,
      "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64)" +
                                                     more_fields + "}"));
}

/// With a learning rate of 0, a step only works out the loss and its gradients.
std::unique_ptr<Trainer> trainer_for(const std::string& more_fields, Job job = {.device = "cpu"},
                                     double lr = 0) {
  job.batch = 2;
  job.seq = 5;
  job.lr = lr;
  return make_trainer({job, tiny(more_fields), fill});
}

double loss_of(Trainer& trainer) {
  const std::vector<std::int32_t> tokens{3, 1, 4, 1, 5, 9, 2, 6, 5, 3,    // inputs
                                         1, 4, 1, 5, 9, 2, 6, 5, 3, 10};  // labels
  return trainer.step(tokens, 1).losses[0].get()[0];
}

/// Compares each tensor's gradient with a central difference, in a direction that is half the
/// gradient's own, which shows an excess, and half unrelated, which shows a lack.
void expect_gradients(Trainer& trainer, std::size_t tensors) {
  ASSERT_EQ(trainer.weights().size(), tensors);
  for (const TrainedWeight& weight : trainer.weights()) fill(weight.value);
  for (const TrainedWeight& weight : trainer.weights()) {
    loss_of(trainer);
    const Floats centre = download(weight.value);
    const Floats gradient = download(weight.gradient);
    double norm = 1e-12;
    for (const float g : gradient) norm = std::hypot(norm, g);
    std::vector<double> direction;
    double slope = 0;
    for (const float g : gradient) {
      direction.push_back(g / norm + std::cos(2.4 * direction.size()) / std::sqrt(centre.size()));
      slope += direction.back() * g;
    }
    const auto loss_at = [&](double distance) {
      Floats moved = centre;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
      upload(weight.value, moved);
      return loss_of(trainer);
    };
    constexpr double step = 0x1p-8;
    EXPECT_NEAR((loss_at(step) - loss_at(-step)) / (2 * step), slope, 5e-3 * norm + 1e-4)
        << weight.value.name;
    upload(weight.value, centre);
  }
}

const std::string biases = R"(, "attention_bias": true, "mlp_bias": true)";
const std::string tied = R"(, "tie_word_embeddings": true)";

TEST(Model, EveryGradientMatchesFiniteDifferences) {
  expect_gradients(*trainer_for(biases), 3 + 2 * 16);
  expect_gradients(*trainer_for(tied, {.device = "cpu", .recompute = true}), 2 + 2 * 9);
  expect_gradients(*trainer_for(biases, {.device = "cpu", .lora = 2}), 2 * 14);
  expect_gradients(*trainer_for("", {.device = "cpu", .lora = 3, .recompute = true}), 2 * 14);
}

/// Plans the bf16 step of SmolLM2-135M, in a dry run.
void expect_tight_plan(const std::string& device, std::int64_t batch, std::int64_t seq) {
  Config config = tiny(tied);
  config.vocabulary = 49152;
  config.width = 576;
  config.mlp_width = 1536;
  config.layers = 30;
  config.heads = 9;
  config.key_heads = 3;
  config.head_width = 64;
  const Job job{.device = device, .precision = "bf16", .batch = batch, .seq = seq};
  tk::footprint([&] {
    const tk::Plan plan = make_trainer({job, config, nullptr})->plan();
    std::cout << batch << " x " << seq << ": " << plan.bytes << " bytes planned, "
              << plan.live_bytes << " live\n";
    EXPECT_LE(plan.bytes, plan.live_bytes * 1.02);
  });
}

TEST(Model, ALargeStepsPlanWastesLittle) {
  expect_tight_plan("cpu", 1, 128);
  expect_tight_plan("cpu", 8, 1024);
}

class OnGpu : public testing::TestWithParam<std::string> {
 protected:
  /// The device stays open from test to test, and keeps its compiled kernels.
  void SetUp() override try {
    static auto& open = *new std::map<std::string, std::unique_ptr<Trainer>>;
    if (!open[GetParam()]) open[GetParam()] = trainer_for(biases + tied, {.device = GetParam()});
  } catch (const std::runtime_error& error) {
    if (!testing::Value(error.what(),
                        testing::ContainsRegex("no ([A-Za-z]+ )?device|not installed")))
      throw;
    GTEST_SKIP() << error.what();
  }
};
INSTANTIATE_TEST_SUITE_P(Gpu, OnGpu, testing::Values("vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(OnGpu, EveryGradientMatchesFiniteDifferences) {
  expect_gradients(*trainer_for(biases + tied, {.device = GetParam()}), 2 + 2 * 16);
}

TEST_P(OnGpu, ALargeStepsPlanWastesLittle) {
  if (GetParam() != "vulkan") expect_tight_plan(GetParam(), 1, 128);  // See vulkan.cpp.
  expect_tight_plan(GetParam(), 8, 1024);
}

/// The logits after a context, and then the losses of four steps.
Floats results_of(Trainer& trainer) {
  Floats results = trainer.predict(std::vector{3, 1, 4});
  for (int step = 0; step < 4; ++step) results.push_back(loss_of(trainer));
  return results;
}

TEST_P(OnGpu, EverySplitGivesTheResultsOfTheCpu) {
  const std::vector<std::pair<std::string, Job>> cases{
      {biases + tied, {}}, {biases, {.recompute = true}}, {biases + tied, {.lora = 2}}};
  for (auto [fields, job] : cases) {
    job.device = "cpu";
    const Floats expected = results_of(*trainer_for(fields, job, 1e-2));
    EXPECT_LT(expected.back(), expected[11] - 0.05);
    job.device = GetParam();
    for (job.gpu_layers = 0; job.gpu_layers <= 3; ++job.gpu_layers) {
      SCOPED_TRACE(job.gpu_layers);
      const auto trainer = trainer_for(fields, job, 1e-2);
      EXPECT_THAT(results_of(*trainer), testing::Pointwise(testing::FloatNear(1e-5), expected));
      EXPECT_EQ(trainer->site().gpu.has_value(), job.gpu_layers > 0);
      for (const auto& [value, gradient] : trainer->weights()) {
        const int layer = value.name.starts_with("model.layers.") ? value.name[13] - '0' : 2;
        EXPECT_EQ(value.view.context().is_host(), layer >= job.gpu_layers) << value.name;
      }
    }
  }
}

// The numbers are what LlamaForCausalLM of transformers 5 gives for the same weights and tokens.
TEST(Model, LossesAreThoseOfTransformers) {
  const std::string scaled = R"("factor": 4.0, "original_max_position_embeddings": 16)";
  const std::vector<std::pair<std::string, double>> cases{
      {"", 3.235809},
      {biases + tied, 2.492464},
      {R"(, "rope_theta": 50, "rope_scaling": null)", 3.185208},
      {R"(, "rope_theta": 9, "rope_parameters": {"rope_type": "default", "rope_theta": 50})",
       3.185208},
      {R"(, "rope_scaling": {"type": "linear", "factor": 4.0}, "rope_parameters": {"rope_theta": 9})",
       3.200077},
      {R"(, "rope_scaling": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0,)" +
           scaled + "}",
       3.217500},
      {R"(, "rope_parameters": {"rope_type": "yarn", "rope_theta": 50,)" + scaled + "}", 3.143241}};
  for (const auto& [fields, loss] : cases) {
    EXPECT_NEAR(loss_of(*trainer_for(fields)), loss, 1e-5) << fields;
  }
}

TEST(Model, ThePadTokensRowGetsNoGradientFromTheLookup) {
  const auto trainer = trainer_for(R"(, "pad_token_id": 1)");
  loss_of(*trainer);
  const Floats gradient = download(trainer->weights().front().gradient);
  EXPECT_EQ(Floats(&gradient[12], &gradient[24]), Floats(12));
  EXPECT_NE(gradient[24], 0);
}

TEST(Config, WhatCannotBeHonouredIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("hidden_act": "gelu")", "hidden_act is \"gelu\""},
      {R"("attention_dropout": 0.1)", "attention_dropout is 0.1"},
      {R"("quantization_config": {"bits": 4})", "quantization_config"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("rope_scaling": {"type": "dynamic"})", "rope_scaling.type is \"dynamic\""},
      {R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is not set"},
      {R"("rope_parameters": {"rope_type": "yarn", "truncate": false})", "truncate is false"},
      {R"("pad_token_id": 11)", "pad_token_id is 11"},
      {R"("mlp_bias": "no")", "mlp_bias"},
      {R"("rms_norm_eps": "1e-5")", "rms_norm_eps"},
      {R"("vocab_size": 12)", "\"vocab_size\" comes twice"}};
  for (const auto& [field, cause] : cases) {
    try {
      tiny(", " + field);
      ADD_FAILURE() << field << " was accepted";
    } catch (const std::runtime_error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(cause));
    }
  }
}

TEST(Samples, ComeInOrderOrEachOnceAPass) {
  const tk::test::ScratchFolder folder;
  Job job{.text = folder.write("text", "abcdefgh"), .batch = 2, .seq = 2, .accumulate = 2};
  const auto text_of = [&](std::int64_t step) {
    const std::vector tokens = Samples(job, 256).for_step(step);
    return std::string(tokens.begin(), tokens.end());
  };
  job.no_shuffle = true;
  EXPECT_EQ(text_of(1), "abcdbcdeefabfgbc");

  const std::string letters = "abcdefghijklmnop";
  job = {.text = folder.write("text", letters + "q"), .batch = 16, .seq = 1};
  for (const std::int64_t step : {1, 2}) {
    const std::string inputs = text_of(step).substr(0, 16);
    EXPECT_TRUE(std::is_permutation(inputs.begin(), inputs.end(), letters.begin()));
    EXPECT_NE(inputs, letters);
  }
  EXPECT_NE(text_of(1), text_of(2));
}

}  // namespace
