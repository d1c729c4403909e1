#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tensorkit/debug/trace.hpp"

namespace {

TEST(Trace, HasATrackADeviceAndKeepsNamesAsText) {
  const tensorkit::Profile profile{{{"say \"hi\"\n", "GPU \\ 0", 0, 2e-6, 4000},
                                    {"add", "GPU \\ 0", 3e-6, 1e-6, 1000},
                                    {"add", "CPU", 0, 1e-6, 1000}}};
  const auto events = nlohmann::json::parse(tensorkit::to_trace(profile)).at("traceEvents");
  ASSERT_EQ(events.size(), 5U);
  EXPECT_EQ(events[0].at("args").at("name"), "GPU \\ 0");
  EXPECT_EQ(events[1].at("name"), "say \"hi\"\n");
  EXPECT_DOUBLE_EQ(events[1].at("args").at("GB/s").get<double>(), 2);
  EXPECT_DOUBLE_EQ(events[2].at("ts").get<double>(), 3);
  EXPECT_EQ(events[2].at("tid"), events[1].at("tid"));
  EXPECT_NE(events[4].at("tid"), events[1].at("tid"));
}

}  // namespace
