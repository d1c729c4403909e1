#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "support/backend.hpp"

namespace cache_test {
using namespace tensorkit::test;
using tk::vulkan::read_cache_file;
using tk::vulkan::write_cache_file;
namespace fs = std::filesystem;

class VulkanCache : public ::testing::Test {
 protected:
  VulkanCache() { fs::create_directory(folder); }
  ~VulkanCache() override { fs::remove_all(folder); }

  /// Opens a device with the cache at `file`, and makes it compile a pipeline.
  static tk::Vulkan used(const fs::path& file) {
    tk::VulkanOptions options = vulkan_options();
    options.pipeline_cache = file;
    tk::Vulkan opened(options);
    EXPECT_EQ(tk::full(opened, {}, 3).item(), 3);
    return opened;
  }

  fs::path folder =
      fs::temp_directory_path() / ("tensorkit-" + std::to_string(std::random_device{}()));
  fs::path path = folder / "pipelines";
  vk::PhysicalDeviceProperties properties = device().context().hardware().properties;
  std::vector<std::uint8_t> data{1, 2, 3, 4, 5};
};

TEST_F(VulkanCache, IsWrittenWhenTheDeviceCloses) {
  used(path);
  EXPECT_FALSE(read_cache_file(path, properties).empty());
  used(path);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1) << "a draft was left behind";
}

TEST_F(VulkanCache, SavingCompilesWhatIsStillQueued) {
  tk::VulkanOptions options = vulkan_options();
  options.pipeline_cache = path;
  const tk::Vulkan opened(options);
  const auto unread = tk::full(opened, {}, 3);
  opened.save_pipeline_cache();
  EXPECT_FALSE(read_cache_file(path, properties).empty());
}

TEST_F(VulkanCache, ADamagedFileIsReplaced) {
  std::ofstream(path) << "not a pipeline cache, nor anything like one";
  used(path).save_pipeline_cache();
  EXPECT_FALSE(read_cache_file(path, properties).empty());
}

TEST_F(VulkanCache, AnyChangedOrMissingByteIsNoticed) {
  ASSERT_FALSE(write_cache_file(path, properties, data));
  EXPECT_EQ(read_cache_file(path, properties), data);
  for (std::uintmax_t at = 0, size = fs::file_size(path); at < size; ++at) {
    ASSERT_FALSE(write_cache_file(path, properties, data));
    {
      std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
      const int byte = file.seekg(static_cast<std::streamoff>(at)).peek();
      file.seekp(static_cast<std::streamoff>(at)).put(static_cast<char>(byte ^ 1));
    }
    EXPECT_TRUE(read_cache_file(path, properties).empty()) << "changed at " << at;
    ASSERT_FALSE(write_cache_file(path, properties, data));
    fs::resize_file(path, at);
    EXPECT_TRUE(read_cache_file(path, properties).empty()) << "cut at " << at;
  }
  EXPECT_TRUE(read_cache_file(folder, properties).empty());
}

TEST_F(VulkanCache, AnotherDriversFileIsIgnored) {
  vk::PhysicalDeviceProperties other = properties;
  other.pipelineCacheUUID[3] ^= 1U;
  ASSERT_FALSE(write_cache_file(path, other, data));
  EXPECT_TRUE(read_cache_file(path, properties).empty());
}

TEST_F(VulkanCache, AFailedSaveNamesTheFile) {
  const tk::Vulkan opened = used(folder / "missing" / "pipelines");
  expect_error({"cannot write", "missing"}, [&] { opened.save_pipeline_cache(); });
}

}  // namespace cache_test
