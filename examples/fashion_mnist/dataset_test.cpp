#include "dataset.hpp"

#include <gtest/gtest.h>
#include <zlib.h>

#include <fstream>
#include <random>
#include <stdexcept>

namespace {

namespace fs = std::filesystem;

void write_idx(const fs::path& file, const std::vector<unsigned>& header,
               const std::vector<std::uint8_t>& values) {
  gzFile out = gzopen(file.string().c_str(), "wb");
  for (const unsigned word : header) {
    for (const unsigned shift : {24, 16, 8, 0})
      gzputc(out, static_cast<std::uint8_t>(word >> shift));
  }
  for (const std::uint8_t value : values) gzputc(out, value);
  ASSERT_EQ(gzclose(out), Z_OK);
}

/// Starts with a sound set of two images.
struct DatasetTest : testing::Test {
  const fs::path folder =
      fs::path(testing::TempDir()) / ("fashion_mnist_" + std::to_string(std::random_device{}()));
  const fs::path images = folder / "train-images-idx3-ubyte.gz";
  const fs::path labels = folder / "train-labels-idx1-ubyte.gz";
  const std::vector<std::uint8_t> pixels = std::vector<std::uint8_t>(2 * pixel_count, 200);

  void SetUp() override {
    fs::create_directories(folder);
    write_idx(images, {0x803, 2, 28, 28}, pixels);
    write_idx(labels, {0x801, 2}, {9, 0});
  }
  void TearDown() override { fs::remove_all(folder); }

  void expect_refusal(const fs::path& file, const std::string& cause) const {
    try {
      read_dataset(folder, "train");
      ADD_FAILURE() << "accepted, though " << cause;
    } catch (const std::runtime_error& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with(file.string() + ": " + cause))
          << error.what();
    }
  }
};

TEST_F(DatasetTest, ReadsSoundFiles) {
  const Dataset data = read_dataset(folder, "train");
  EXPECT_EQ(data.pixels, pixels);
  EXPECT_EQ(data.labels, (std::vector<std::int32_t>{9, 0}));
}

TEST_F(DatasetTest, MissingFile) {
  fs::remove(labels);
  expect_refusal(labels, "No such file");
  fs::create_directory(labels);
  expect_refusal(labels, "Is a directory");
}

TEST_F(DatasetTest, CutShortAnywhere) {
  for (auto size = fs::file_size(images); size-- > 0;) {
    fs::resize_file(images, size);
    expect_refusal(images, "the file is cut short");
  }
}

TEST_F(DatasetTest, DamagedData) {
  std::fstream(images, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(-8, std::ios::end)
      .write("oops", 4);
  expect_refusal(images, "the compressed data is damaged");
}

TEST_F(DatasetTest, WrongKindOfFile) {
  fs::copy_file(labels, images, fs::copy_options::overwrite_existing);
  expect_refusal(images, "this is not an IDX file of images");
  std::ofstream(images) << "<html>Not found</html>";
  expect_refusal(images, "this is not an IDX file of images");
  write_idx(images, {0x803, 2, 14, 56}, pixels);
  expect_refusal(images, "its images are not 28 by 28");
}

TEST_F(DatasetTest, HeaderDisagreesWithContents) {
  write_idx(images, {0x803, 0xFFFFFFFF, 28, 28}, pixels);
  expect_refusal(images, "the file is cut short: it holds 1568 bytes");
  write_idx(images, {0x803, 1, 28, 28}, pixels);
  expect_refusal(images, "the file is too long");
  write_idx(images, {0x803, 0, 28, 28}, {});
  expect_refusal(images, "it holds no images");
}

TEST_F(DatasetTest, BadLabels) {
  write_idx(labels, {0x801, 3}, {1, 2, 3});
  expect_refusal(labels, "it holds 3 labels for 2 images");
  write_idx(labels, {0x801, 2}, {1, 10});
  expect_refusal(labels, "label 10 is not one of the 10 classes");
}

}  // namespace
