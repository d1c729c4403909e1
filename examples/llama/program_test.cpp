// Runs tk-llama as a user does.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "support/scratch_folder.hpp"
#include "tensorkit/core/error.hpp"

namespace {

class Program : public testing::Test {
 protected:
  static constexpr int killed = -1;

  /// Makes a byte-level model called "base", and tokens for it.
  void SetUp() override {
    std::string text;
    std::string ids;
    for (int i = 0; i < 40; ++i) text += "the quick brown fox. ";
    for (const char byte : text) ids += {byte, 0, 0, 0};
    folder.write("text", text);
    folder.write("ids", ids);
    ASSERT_EQ(run("--text text --steps 0 --seq 2 --out base"), 0) << output();
  }

  /// On the CPU, unless the options name a device.
  static std::string command_for(const std::string& options) {
    const bool names_device = options.find("--device") != std::string::npos;
    return "'" TENSORKIT_LLAMA "' train " + options + (names_device ? "" : " --device cpu");
  }

  /// A write past `largest_file` kills the program.
  pid_t start(const std::string& options, rlim_t largest_file = RLIM_INFINITY) const {
    return start_command(command_for(options), largest_file);
  }

  pid_t start_command(const std::string& program, rlim_t largest_file = RLIM_INFINITY) const {
    const std::string command =
        "cd '" + folder.path().string() + "' && exec " + program + " > output 2>&1";
    const pid_t child = fork();
    if (child != 0) return child;
    const rlimit size{largest_file, largest_file};
    const rlimit none{0, 0};
    setrlimit(RLIMIT_FSIZE, &size);
    setrlimit(RLIMIT_CORE, &none);
    std::signal(SIGXFSZ, SIG_DFL);
    execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
    std::_Exit(127);
  }

  static int finish(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : killed;
  }

  int run(const std::string& options) const { return finish(start(options)); }
  std::string output() const { return folder.read("output"); }
  bool printed(const std::string& part) const { return output().find(part) != std::string::npos; }

  /// Each line of the log up to its speed.
  std::vector<std::string> losses(const std::string& log) const {
    std::vector<std::string> lines;
    std::istringstream text(folder.read(log));
    for (std::string line; std::getline(text, line);) {
      lines.push_back(line.substr(0, line.find(", \"tokens_per_s\": ")));
    }
    return lines;
  }

  /// Both logs have these many steps, with the same losses and norms but for rounding.
  void expect_same_steps(const std::string& log, const std::string& expected_log, int steps) const {
    std::istringstream text(folder.read(log));
    std::istringstream expected_text(folder.read(expected_log));
    for (std::string line, expected;
         std::getline(text, line) && std::getline(expected_text, expected); --steps) {
      for (const std::string key : {"\"loss\":", "\"grad_norm\":"}) {
        const double wanted = std::stod(expected.substr(expected.find(key) + key.size()));
        EXPECT_NEAR(std::stod(line.substr(line.find(key) + key.size())), wanted, 1e-4 * wanted)
            << line;
      }
    }
    EXPECT_EQ(steps, 0);
  }

  void await_steps(std::size_t steps) const {
    for (int waits = 0; losses("b.log").size() < steps && waits < 60'000; ++waits) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  /// Sends a signal to a run that would never end, once its log has so many lines.
  int signal_after(std::size_t steps, int signal, const std::string& options) const {
    const pid_t child = start(options + " --steps 1000000");
    await_steps(steps);
    kill(child, signal);
    return finish(child);
  }

  void expect_refusal(const std::string& options, const std::string& cause) const {
    EXPECT_GT(run(options), 0) << options;
    EXPECT_TRUE(printed(cause)) << options << "\n" << output();
  }

  tensorkit::test::ScratchFolder folder;
  const std::string tune = "--model base --tokens ids --batch 1 --seq 8 --lr 1e-3 ";
};

TEST_F(Program, AByteLevelModelLearnsItsText) {
  ASSERT_EQ(run("--text text --batch 4 --seq 16 --steps 70 --decay cosine --warmup 5"), 0);
  const std::string sample = output().substr(output().find("Sample:"));
  EXPECT_NE(sample.find("the quick brown fox. the"), std::string::npos) << output();
}

TEST_F(Program, ARunThatIsStoppedAndResumedEndsWithTheSameBits) {
  for (const std::string kind :
       {"--warmup 9", "--precision f16 --accumulate 2", "--precision bf16 --lora 2 --recompute"}) {
    SCOPED_TRACE(kind);
    for (const char* name : {"a", "b", "b.log"}) std::filesystem::remove_all(folder / name);
    const std::string broken = tune + kind + " --out b --log b.log --resume";
    EXPECT_EQ(signal_after(4, SIGKILL, broken + " --save-every 3"), killed);
    EXPECT_EQ(signal_after(losses("b.log").size() + 1, SIGINT, broken), 128 + SIGINT);
    const std::size_t done = losses("b.log").size();

    const std::string steps = " --steps " + std::to_string(done + 3);
    EXPECT_EQ(finish(start(broken + steps + " --save-every 1", 100'000)), killed);  // in a save
    ASSERT_EQ(run(broken + steps), 0) << output();
    EXPECT_TRUE(printed("from step " + std::to_string(done + 1) + "\n")) << output();

    ASSERT_EQ(
        run(tensorkit::detail::text(tune, kind, steps, " --out a --log a.log --save-every 1000")),
        0);
    EXPECT_EQ(losses("a.log").size(), done + 3);
    EXPECT_EQ(losses("a.log"), losses("b.log"));
    EXPECT_EQ(folder.count("a"), folder.count("b"));
    for (const auto& file : std::filesystem::directory_iterator(folder / "a")) {
      const std::string name = file.path().filename();
      EXPECT_TRUE(folder.read("a/" + name) == folder.read("b/" + name)) << name;
    }
  }
}

TEST_F(Program, ACheckpointIsNeitherMisreadNorLost) {
  const std::string job = "--model base --out b --log b.log --batch 1 --seq 8 ";
  ASSERT_EQ(signal_after(2, SIGTERM, job + "--tokens ids --lr 0.5"), 128 + SIGTERM);
  folder.write("other", folder.read("ids").substr(4));
  expect_refusal(job + "--tokens ids --lr 0.5 --steps 9", "pass --resume");
  expect_refusal(job + "--tokens ids --lr 0.25 --steps 9 --resume", "with --lr 0.5");
  expect_refusal(job + "--tokens other --lr 0.5 --steps 9 --resume", "with --tokens");
  expect_refusal(job + "--tokens ids --lr 0.5 --steps 9 --resume --accumulate 2", "--accumulate 1");
  expect_refusal(job + "--tokens ids --lr 0.5 --steps 1 --resume", "past --steps 1");
  std::filesystem::resize_file(folder / "b/checkpoint.tk", 100'000);
  expect_refusal(job + "--tokens ids --lr 0.5 --steps 9 --resume", "cut short");
}

TEST_F(Program, TheResultHasTheTokenizerAndNoStepChangesNothing) {
  folder.write("base/tokenizer.json", "{}");
  ASSERT_EQ(run(tune + "--steps 0 --precision bf16 --out a"), 0) << output();
  EXPECT_EQ(folder.read("a/tokenizer.json"), "{}");
  EXPECT_TRUE(folder.read("a/model.safetensors") == folder.read("base/model.safetensors"));
}

TEST_F(Program, BadInputIsRefusedWithItsCause) {
  const std::string job = "--model base --lr 1 --steps 1 --seq 2 ";
  folder.write("odd", "12345");
  folder.write("high", {"\1\0\0\0\0\1\0\0", 8});
  folder.write("short", std::string(8, '\0'));
  expect_refusal(job + "--out a --tokens odd", "5 bytes are not a whole number");
  expect_refusal(job + "--out a --tokens high", "token 1 has id 256, but vocab_size is 256");
  expect_refusal(job + "--out a --tokens short", "2 tokens, but --seq 2 needs at least 3");
  expect_refusal(job + "--out a --tokens none", "No such file");
  expect_refusal(job + "--out base/ --tokens ids", "would be lost");
  expect_refusal(job + "--out text/a --tokens ids", "cannot make the folder");
  expect_refusal(job + "--out a --tokens ids --log ids", "would overwrite ids");
  expect_refusal(job + "--tokens ids", "requires --out");
  expect_refusal("--text text --lr nan", "not a finite number");
  expect_refusal("--text text --batch 0", "--batch");
  expect_refusal("--text text --gpu-layers -1", "neither auto nor a count");
  expect_refusal("--text text --gpu-layers 1", "needs a GPU, but --device is cpu");
  expect_refusal("--text text --gpu-memory 0", "--gpu-memory");
  expect_refusal("--text text --batch 1 --seq 2 --lr 1e25", "try a lower --lr");
  expect_refusal("", "give --model and --tokens, or --text");

  const std::string config = folder.read("base/config.json");
  const auto expect_config_refusal = [&](const std::string& old, const std::string& changed,
                                         const std::string& cause) {
    folder.write("base/config.json",
                 std::string(config).replace(config.find(old), old.size(), changed));
    expect_refusal(job + "--out a --tokens ids", cause);
  };
  expect_config_refusal("\"llama\"", "\"gemma\"", "model_type is \"gemma\"");
  expect_config_refusal("384", "380", "gate_proj.weight has shape [384, 128], not [380, 128]");
  expect_config_refusal("layers\": 3", "layers\": 2", "no tensor model.layers.2.");
  expect_config_refusal("true", "false", "lm_head.weight is missing");
}

TEST_F(Program, LeadingZerosDoNotMeanOctal) {
  ASSERT_EQ(run(tune + "--out a --steps 010 --warmup +09 --seed 09 --gpu-memory 09M"), 0)
      << output();
  EXPECT_TRUE(printed("Saving step 10 ")) << output();
  expect_refusal("--text text --gpu-layers 010", "--gpu-layers 10 needs a GPU");
}

TEST_F(Program, WithNoLayerOnItNoGpuIsOpened) {
  // Opening either would fail.
  for (const std::string device : {"cuda", "vulkan"}) {
    const std::string options = tune + "--steps 1 --out a --gpu-layers 0 --device " + device;
    const pid_t child =
        start_command("env CUDA_VISIBLE_DEVICES= VK_ICD_FILENAMES=none " + command_for(options));
    EXPECT_EQ(finish(child), 0) << output();
    EXPECT_TRUE(printed("threads): layers 0 to 2, the embedding, the final norm and the head"));
  }
}

#ifdef TENSORKIT_MPIEXEC

class Ranks : public Program {
 protected:
  /// Each rank writes its process's id to a file named for its number.
  pid_t start_ranks(const std::string& shared, const std::vector<std::string>& own) const {
    std::string command = "'" TENSORKIT_MPIEXEC "'";
    for (std::size_t rank = 0; rank < own.size(); ++rank) {
      command +=
          tensorkit::detail::text(rank > 0 ? " :" : "", " -n 1 sh -c 'echo $$ > ", rank,
                                  R"(; exec "$0" "$@"' )", command_for(shared + " " + own[rank]));
    }
    return start_command(command);
  }

  int run_ranks(const std::string& shared, const std::vector<std::string>& own) const {
    return finish(start_ranks(shared, own));
  }

  void signal_rank(int rank, int signal) const {
    kill(std::stoi(folder.read(std::to_string(rank))), signal);
  }

  const std::string job = "--model base --tokens ids --seq 8 --lr 1e-3 ";
};

TEST_F(Ranks, TwoGiveTheStepsOfOneWithAllTheirSamples) {
  ASSERT_EQ(run(job + "--steps 5 --batch 4 --out a --log a.log"), 0);
  const std::vector<std::vector<std::string>> shares{{"--batch 2", "--batch 2"},
                                                     {"--batch 1", "--batch 3"},
                                                     {"--batch 2", "--batch 1 --accumulate 2"}};
  for (const std::vector<std::string>& own : shares) {
    ASSERT_EQ(run_ranks(job + "--steps 5 --out b --log b.log", own), 0) << output();
    expect_same_steps("b.log", "a.log", 5);
    EXPECT_EQ(output().find("Saving"), output().rfind("Saving"));
  }
}

TEST_F(Ranks, AJobResumesAfterADeathOrASignalOnOneRank) {
  const std::string broken = job + "--precision f16 --out b --log b.log --resume --steps ";
  const std::vector<std::string> own{"--batch 1", "--batch 1"};
  pid_t launcher = start_ranks(broken + "1000000 --save-every 3", own);
  await_steps(4);
  signal_rank(1, SIGKILL);
  EXPECT_GT(finish(launcher), 0);

  launcher = start_ranks(broken + "1000000", own);
  await_steps(losses("b.log").size() + 1);
  signal_rank(1, SIGINT);
  EXPECT_EQ(finish(launcher), 128 + SIGINT) << output();
  EXPECT_FALSE(printed("from step 1\n"));

  const std::size_t done = losses("b.log").size();
  const std::string steps = std::to_string(done + 2);
  ASSERT_EQ(run_ranks(broken + steps, own), 0) << output();
  EXPECT_TRUE(printed("from step " + std::to_string(done + 1) + "\n")) << output();
  ASSERT_EQ(run_ranks(job + "--precision f16 --out a --log a.log --steps " + steps, own), 0);
  EXPECT_EQ(losses("a.log"), losses("b.log"));
  EXPECT_TRUE(folder.read("a/model.safetensors") == folder.read("b/model.safetensors"));
}

TEST_F(Ranks, AResumedRunMayDivideItsStepsAnew) {
  ASSERT_EQ(run(job + "--steps 6 --batch 2 --out a --log a.log"), 0);
  const std::string resumed = job + "--out b --log b.log --resume --steps ";
  ASSERT_EQ(run(resumed + "2 --batch 2"), 0);
  ASSERT_EQ(run_ranks(resumed + "4 --batch 1", {"", ""}), 0) << output();
  expect_refusal(resumed + "6 --batch 1", "2 samples a step over all ranks, but this run has 1");
  ASSERT_EQ(run(resumed + "6 --batch 1 --accumulate 2"), 0) << output();
  expect_same_steps("b.log", "a.log", 6);
}

TEST_F(Ranks, OneThatDiffersOrFailsEndsTheJob) {
  EXPECT_GT(run_ranks(job + "--steps 1 --out a", {"--clip 1", "--clip 2"}), 0);
  EXPECT_TRUE(printed("the ranks differ in --clip")) << output();
  EXPECT_GT(run_ranks(job + "--steps 1 --out a --log none/log", {"", ""}), 0);
  EXPECT_TRUE(printed("cannot write the log")) << output();
}

#else
using Ranks = Program;
#endif

class ProgramOnGpu : public Ranks, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    Ranks::SetUp();
    ASSERT_EQ(run(tune + "--steps 4 --out a --log a.log"), 0);
    const int status = run(tune + on_gpu + "--steps 0 --out c --gpu-memory 1");
    if (status > 0 && (printed(" device") || printed("not installed"))) GTEST_SKIP() << output();
  }

  /// The number before `words`.
  double mebibytes(const std::string& words) const {
    const std::string text = output().substr(0, output().find(" MiB " + words));
    return std::stod(text.substr(text.rfind(' ')));
  }

  const std::string on_gpu = "--device " + GetParam() + " ";
};
INSTANTIATE_TEST_SUITE_P(Gpu, ProgramOnGpu, testing::Values("vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(ProgramOnGpu, AModelOfTwiceTheBudgetTrainsAndResumesElsewhere) {
  const std::string resumed = tune + on_gpu + "--out b --log b.log --resume ";
  ASSERT_EQ(run(resumed + "--steps 2 --gpu-layers auto --gpu-memory 5M"), 0) << output();
  EXPECT_TRUE(printed(": layer 0;") && printed("threads): layers 1 to 2, the")) << output();
  EXPECT_LE(mebibytes("reserved"), 5);
  expect_refusal(resumed + "--steps 4 --gpu-layers 2 --gpu-memory 5M", "MiB; --gpu-layers 1 fits");

  ASSERT_EQ(run(resumed + "--steps 4 --gpu-layers auto"), 0) << output();
  EXPECT_GE(mebibytes("at the peak"), 10);
  expect_same_steps("b.log", "a.log", 4);
}

#ifdef TENSORKIT_MPIEXEC
TEST_P(ProgramOnGpu, RanksMayPlaceTheirLayersDifferently) {
  const std::string shared = job + on_gpu + "--batch 1 --steps 3 --out b --log b.log";
  ASSERT_EQ(run_ranks(shared, {""}), 0) << output();  // With CUDA, NCCL joins this one.
  expect_same_steps("b.log", "a.log", 3);
  ASSERT_EQ(run(job + "--batch 2 --steps 3 --out a --log a.log"), 0);
  ASSERT_EQ(run_ranks(shared, {"", "--gpu-layers 2"}), 0) << output();
  expect_same_steps("b.log", "a.log", 3);
}
#endif

}  // namespace
