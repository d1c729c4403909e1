#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "support/expect.hpp"
#include "support/scratch_folder.hpp"
#include "tensorkit/io/checkpoint.hpp"
#include "tensorkit/io/safetensors.hpp"
#include "tensorkit/tensorkit.hpp"

namespace {

namespace tk = tensorkit;
using tk::test::expect_error;
using Floats = std::vector<float>;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets +
         "]}";
}

std::string only(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"a":)" + entry(dtype, shape, offsets) + "}";
}

class Files : public testing::Test {
 protected:
  tk::Safetensors open(const std::string& contents) {
    return tk::Safetensors(folder.write("a.safetensors", contents));
  }

  template <class T>
  tk::Safetensors holding(const std::string& dtype, const std::vector<T>& values) {
    const std::string data = bytes_of(values);
    return open(file_of(
        only(dtype, std::to_string(values.size()), "0," + std::to_string(data.size())), data));
  }

  void save(const std::string& file, const std::string& name, const Floats& values) {
    tk::SafetensorsWriter writer;
    writer.add(name, tk::tensor(cpu, values));
    writer.save(folder / file, {{name, file}});
  }

  tk::Cpu cpu{1};
  tk::test::ScratchFolder folder;
};

TEST_F(Files, TheWriterPadsItsHeaderAndPutsWideTypesFirst) {
  tk::SafetensorsWriter writer;
  writer.add("a", tk::tensor<std::uint8_t>(cpu, {7}, {}));
  writer.add("b", tk::tensor(cpu, Floats{1, 2, 3, 4}, {2, 2}).transpose(0, 1));
  writer.add("c\"", tk::empty(cpu, {0, 3}));
  writer.save(folder / "a", {{"k", "\n"}});
  EXPECT_EQ(folder.read("a"),
            file_of(R"({"__metadata__":{"k":"\n"},)"
                    R"("a":{"data_offsets":[16,17],"dtype":"U8","shape":[]},)"
                    R"("b":{"data_offsets":[0,16],"dtype":"F32","shape":[2,2]},)"
                    R"("c\"":{"data_offsets":[16,16],"dtype":"F32","shape":[0,3]}}     )",
                    bytes_of(Floats{1, 3, 2, 4}) + "\7"));

  const tk::Safetensors file(folder / "a");
  EXPECT_EQ(file.names(), (std::vector<std::string>{"a", "b", "c\""}));
  EXPECT_EQ(file.metadata(), (tk::Metadata{{"k", "\n"}}));
  EXPECT_EQ(file.dtype("a"), "U8");
  EXPECT_EQ(file.load<float>(cpu, "a").item(), 7);
  EXPECT_EQ(file.load<float>(cpu, "c\"").shape(), (tk::Shape{0, 3}));
  const tk::Tensor target = tk::zeros(cpu, {2, 2});
  file.load_into(target.transpose(0, 1), "b");
  EXPECT_EQ(target.to_vector(), (Floats{1, 2, 3, 4}));
  expect_error("b has shape [2, 2], not [4]", [&] { file.load_into(target.reshape({4}), "b"); });
  expect_error("d is missing", [&] { file.shape("d"); });
  expect_error("added twice", [&] { writer.add("a", target); });
  expect_error("reserved", [&] { writer.add("__metadata__", target); });
  expect_error("not UTF-8", [&] { writer.save(folder / "b", {{"k", "\xff"}}); });
  expect_error("No such file", [&] { writer.save(folder / "nowhere/a"); });
}

TEST_F(Files, LoadingConverts) {
  const auto as_floats = [&](const tk::Safetensors& f) {
    return f.load<float>(cpu, "a").to_vector();
  };
  EXPECT_EQ(as_floats(holding<std::uint16_t>("BF16", {0xBFC0})), Floats{-1.5});
  EXPECT_EQ(as_floats(holding<std::uint16_t>("F16", {0x3E00, 1})), (Floats{1.5, 0x1p-24}));
  EXPECT_EQ(as_floats(holding<double>("F64", {0.1})), Floats{0.1F});
  EXPECT_EQ(as_floats(holding<std::int8_t>("I8", {-3})), Floats{-3});
  EXPECT_EQ(holding<float>("F32", {1 + 0x3p-8}).load<tk::bf16>(cpu, "a").item(), 1 + 0x1p-6F);
  EXPECT_EQ(holding<std::int64_t>("I64", {-5}).load<std::int32_t>(cpu, "a").item(), -5);
  expect_error("does not fit u32",
               [&] { holding<std::int64_t>("I64", {1, -5}).load<std::uint32_t>(cpu, "a"); });
  expect_error("F32, which cannot be loaded as i32",
               [&] { holding<float>("F32", {1}).load<std::int32_t>(cpu, "a"); });
  const tk::Safetensors eight_bits = holding<char>("F8_E4M3", {'x'});
  EXPECT_EQ(eight_bits.bytes("a"), "x");
  expect_error("F8_E4M3, which cannot", [&] { as_floats(eight_bits); });

  std::vector<std::int32_t> many(700'001);
  for (int i = 0; std::int32_t& value : many) value = i++;
  EXPECT_TRUE(as_floats(holding("I32", many)) == Floats(many.begin(), many.end()));
}

TEST_F(Files, WhatTheFormatAllowsIsRead) {
  EXPECT_TRUE(open(file_of("{}   ")).names().empty());
  EXPECT_EQ(open(file_of(only("F4", "2,3", "0,3"), "abc")).shape("a"), (tk::Shape{2, 3}));
  const tk::Safetensors unaligned = open(
      file_of(R"({"__metadata__":null,"a":{"dtype":"F32","shape":[],"data_offsets":[1,5],"x":1},)"
              R"("b":)" +
                  entry("BOOL", "1", "0,1") + "}",
              "\1" + bytes_of(Floats{2.5})));
  EXPECT_EQ(unaligned.load<float>(cpu, "a").item(), 2.5);
  const tk::Safetensors deep = open(file_of(only("U8", "1,1,1,1,1,1,1", "0,1"), "x"));
  expect_error("7 axes, above the limit of 6", [&] { deep.shape("a"); });
}

TEST_F(Files, ADamagedFileIsRefusedWithItsCause) {
  const std::string byte = entry("U8", "1", "0,1");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"abc", "too few for a header"},
      {"version https://git-lfs", "Git LFS pointer"},
      {bytes_of<std::uint64_t>({100'000'001}), "above the limit of 100000000"},
      {bytes_of<std::uint64_t>({3}) + "{}", "header needs 11 bytes"},
      {file_of(" {}"), "does not start with {"},
      {file_of({"{}\0\0", 4}), "NUL at byte 2"},
      {file_of("{\"a\":"), "not valid JSON"},
      {file_of("{\"\xff\":1}"), "UTF-8"},
      {file_of("{\"a\":" + std::string(100'000, '[')), "nests more than 64"},
      {file_of("{\"a\":" + byte + ",\"a\":" + byte + "}", "x"), "\"a\" comes twice"},
      {file_of(R"({"__metadata__":{"k":1}})"), "\"k\" is not a string"},
      {file_of(R"({"__metadata__":[]})"), "not an object"},
      {file_of(R"({"a":3})"), "a has no dtype"},
      {file_of(only("F24", "1", "0,3"), "abc"), "unknown dtype F24"},
      {file_of(only("U8", "2.0", "0,2"), "ab"), "shape as a list of integers"},
      {file_of(only("U8", "-1", "0,0")), "shape as a list of integers"},
      {file_of(only("U8", "1", "1,0"), "a"), "a begin and an end"},
      {file_of(only("U8", "1", "0"), "a"), "a begin and an end"},
      {file_of(only("U8", "4294967296,4294967296", "0,0")), "overflows"},
      {file_of(only("F4", "3", "0,2"), "ab"), "not whole bytes"},
      {file_of(only("F32", "2", "0,4"), "abcd"), "needs 8 bytes"},
      {file_of(only("U8", "1", "1,2"), "ab"), "gap of 1 bytes before a"},
      {file_of("{\"a\":" + byte + ",\"b\":" + byte + "}", "x"), "b overlaps"},
      {file_of(only("U8", "4", "0,4"), "a"), "cut short by 3 bytes"},
      {file_of(only("U8", "1", "0,1"), "abc"), "2 bytes past its tensors"}};
  for (const auto& damage : cases) {
    expect_error({"a.safetensors", damage.second}, [&] { open(damage.first); });
  }
  expect_error("No such file", [&] { tk::Safetensors(folder / "b").names(); });

  const tk::Safetensors file = holding<float>("F32", {1, 2});
  std::filesystem::resize_file(folder / "a.safetensors", 10);
  expect_error("ends early", [&] { file.load<float>(cpu, "a"); });
}

TEST_F(Files, MutantsAreReadOrRefused) {
  const std::string header = R"({"__metadata__":{"k":"v"},"a":)" + entry("F32", "2,1", "0,8") +
                             ",\"b\":" + entry("BF16", "4", "8,16") +
                             ",\"c\":" + entry("I8", "0,9", "16,16") + "}";
  const std::vector<std::string> words{"0", "1", "8",  "-",  ",",    "[",   "]",
                                       "{", "}", "\"", "e9", "null", "\\u", "9223372036854775807"};
  std::mt19937 random(1);
  int read = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string json = header;
    for (auto edits = random() % 3; edits > 0; --edits) {
      const std::size_t at = random() % json.size();
      const std::size_t dropped = random() % 3;
      json.replace(at, dropped, words[random() % words.size()]);
    }
    std::string contents = file_of(json, std::string(16, 'x'));
    if (json == header) contents[random() % contents.size()] ^= 1 << trial % 8;
    try {
      const tk::Safetensors file = open(contents);
      std::size_t bytes = 0;
      for (const std::string& name : file.names()) {
        bytes += file.bytes(name).size();
        EXPECT_EQ(file.load<float>(cpu, name).shape(), file.shape(name));
      }
      EXPECT_EQ(bytes, 16U) << json;
      ++read;
    } catch (const tk::Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  EXPECT_GT(read, 100);
  EXPECT_LT(read, 2500);
}

TEST_F(Files, AFolderOpensItsShardsOrItsOneFile) {
  const auto index = [&](const std::string& map) {
    folder.write("model.safetensors.index.json", "{\"weight_map\":" + map + "}");
    return tk::Safetensors(folder.path());
  };
  expect_error("no model.safetensors", [&] { tk::Safetensors(folder.path()).names(); });
  save("1", "a", {1});
  save("2", "b", {2});
  const tk::Safetensors shards = index(R"({"a":"1","b":"2"})");
  EXPECT_EQ(shards.load<float>(cpu, "b").item(), 2);
  EXPECT_EQ(shards.metadata(), (tk::Metadata{{"a", "1"}, {"b", "2"}}));
  expect_error("b is not in 1", [&] { index(R"({"b":"1"})"); });
  expect_error({"3", "No such file"}, [&] { index(R"({"a":"3"})"); });
  expect_error("not a file's name in this folder", [&] { index(R"({"a":"sub/1"})"); });
  expect_error("no weight_map", [&] { index("[]"); });
  save("model.safetensors", "c", {3});
  EXPECT_TRUE(tk::Safetensors(folder.path()).contains("c"));
}

using FilesDeathTest = Files;

TEST_F(FilesDeathTest, ASaveThatFailsOrIsKilledLeavesTheOldFile) {
  GTEST_FLAG_SET(death_test_style, "fast");
  save("a", "a", {1});
  const auto overfill = [&](void (*on_limit)(int)) {
    const rlimit limit{2000, 2000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, on_limit);
    try {
      save("a", "a", Floats(1000));
    } catch (const tk::Error& error) {
      std::fputs(error.what(), stderr);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(overfill(SIG_IGN), testing::ExitedWithCode(0), "cannot write it: File too large");
  EXPECT_EQ(folder.count(), 1);
  EXPECT_EXIT(overfill([](int) { std::raise(SIGKILL); }), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(tk::Safetensors(folder / "a").load<float>(cpu, "a").item(), 1);
}

TEST_F(Files, ACheckpointResumesTheOptimizer) {
  const auto steps = [&](const Floats& gradients, bool resume) {
    const tk::Var w = tk::param(tk::tensor(cpu, {resume ? 5.0F : 1.0F}));
    tk::AdamW optimizer({w}, {.lr = 0.1, .weight_decay = 0});
    if (resume) tk::Checkpoint(folder / "c").restore(optimizer.state());
    for (const float gradient : gradients) {
      w.grad().copy_from({gradient});
      optimizer.step();
    }
    tk::save_checkpoint(folder / "c", optimizer.state(), {{"epoch", "3"}});
    return w.item();
  };
  const float unbroken = steps({1, 1, -1, -1}, false);
  EXPECT_NEAR(unbroken, 0.784298, 1e-6);
  EXPECT_NEAR(steps({1, 1}, false), 0.8, 1e-6);
  EXPECT_EQ(steps({-1, -1}, true), unbroken);
  EXPECT_EQ(tk::Checkpoint(folder / "c").metadata(), (tk::Metadata{{"epoch", "3"}}));
}

TEST_F(Files, ACheckpointThatDoesNotFitChangesNothing) {
  const tk::Tensor a = tk::tensor(cpu, {1.0F});
  const auto with = [&](const std::string& name, const auto& tensor) {
    return std::vector<tk::StateTensor>{{"a", a.view()}, {name, tensor.view()}};
  };
  tk::save_checkpoint(folder / "c", with("b", a));
  a.copy_from({2});
  const tk::Checkpoint checkpoint(folder / "c");
  expect_error("x is missing", [&] { checkpoint.restore(with("x", a)); });
  expect_error("shape [1], not []", [&] { checkpoint.restore(with("b", a.reshape({}))); });
  expect_error("F32, not I32", [&] { checkpoint.restore(with("b", tk::tensor(cpu, {1}))); });
  expect_error("2 tensors, but the state has 0", [&] { checkpoint.restore({}); });
  EXPECT_EQ(a.item(), 2);

  save("plain", "a", {1});
  expect_error("not a checkpoint", [&] { tk::Checkpoint(folder / "plain").metadata(); });
  save("99", "tensorkit_checkpoint", {1});
  expect_error("format version 99", [&] { tk::Checkpoint(folder / "99").metadata(); });
}

}  // namespace
