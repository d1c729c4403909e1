#include "tensorkit/core/error.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdio>
#include <stdexcept>

#include "tensorkit/core/dtype.hpp"
#include "tensorkit/core/shape.hpp"

namespace {

namespace tk = tensorkit;

TEST(Error, MessagesJoinAnyPrintableParts) {
  EXPECT_EQ(
      tk::detail::text("op", ':', ' ', tk::DType::bf16, tk::Shape{2, 3}, -1.5, std::uint8_t{7}),
      "op: bf16[2, 3]-1.57");
}

TEST(Error, IsARuntimeError) { EXPECT_THROW(tk::detail::fail("op"), std::runtime_error); }

TEST(Error, AHandlerReplacesTheThrowUntilItIsRemoved) {
  const tk::ErrorHandler handler = [](const char* message) { throw std::logic_error(message); };
  EXPECT_EQ(tk::set_error_handler(handler), nullptr);
  EXPECT_THROW(tk::detail::fail("op"), std::logic_error);
  EXPECT_EQ(tk::set_error_handler(nullptr), handler);
  EXPECT_THROW(tk::detail::fail("op"), tk::Error);
}

TEST(ErrorDeathTest, AHandlerThatReturnsEndsTheProgram) {
  const auto fail = [] {
    tk::set_error_handler([](const char* message) { std::fprintf(stderr, "got %s", message); });
    tk::detail::fail("op: ", 3);
  };
  EXPECT_DEATH(fail(), "got op: 3");
}

}  // namespace
