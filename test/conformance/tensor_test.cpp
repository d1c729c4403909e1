#include <cstdint>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "support/backend.hpp"

namespace tensor_test {

using namespace tensorkit::test;
using std::int32_t;
using std::int64_t;

TENSORKIT_TEST_SUITE(Tensor);

Array counting(const Shape& shape) {
  return generate(shape, [](int64_t i) { return i; });
}

template <class T>
void check_round_trip() {
  TENSORKIT_TRACE(tk::dtype_of<T>);
  const Array values = counting({3, 7});
  const std::vector<T> stored(values.values.begin(), values.values.end());
  const auto x = tk::tensor(device(), stored, values.shape);
  expect_equal(x, values);
  EXPECT_TRUE(x.to_vector() == stored);
  EXPECT_EQ(static_cast<double>(x.slice(0, 1, 2).slice(1, 2, 3).item()), 9);

  const GuardedAllocations guards;
  expect_equal(tk::zeros<T>(device(), {5}), Array({5}));
  expect_equal(tk::ones<T>(device(), {}), single(1));
  expect_equal(tk::full<T>(device(), {3, 1367}, 77), Array({3, 1367}, 77));
}

TYPED_TEST(Tensor, HoldsEveryElementType) {
  check_round_trip<float>();
  check_round_trip<f16>();
  check_round_trip<bf16>();
  check_round_trip<int32_t>();
  check_round_trip<std::uint32_t>();
  check_round_trip<int64_t>();
  check_round_trip<std::uint8_t>();
}

TYPED_TEST(Tensor, ShapesTakeAnyIntegerType) {
  const auto x = tk::empty(device(), {std::size_t{2}, 3U, int64_t{4}, short{5}});
  EXPECT_EQ(x.shape(), Shape(std::vector{2, 3, 4, 5}));
  EXPECT_EQ(x.strides(), (tk::Strides{60, 20, 5, 1}));
  EXPECT_EQ(x.size(), 120);
  EXPECT_EQ(x.rank(), 4);
  EXPECT_TRUE(x.device() == device());
}

TYPED_TEST(Tensor, Arange) {
  expect_equal(tk::arange(device(), 70001), counting({70001}));
  expect_equal(tk::arange<int32_t>(device(), 5U), counting({5}));
  expect_equal(tk::arange(device(), 0), Array({0}));
}

TYPED_TEST(Tensor, IsASharedHandle) {
  auto x = upload(list({1, 2, 3}));
  const auto same = x;
  const auto separate = x.clone();
  EXPECT_TRUE(work_of([&] { tk::eval(x).contiguous().to(device()); }).launches.empty());
  x.slice(0, 1, 2).assign(9);
  x = upload(list({0}));
  expect_equal(same, list({1, 9, 3}));
  expect_equal(separate, list({1, 2, 3}));
}

TYPED_TEST(Tensor, ViewsLaunchNothing) {
  const auto x = upload(counting({2, 3, 4}));
  TestTensor<> view;
  const Work work = work_of([&] {
    view =
        x.slice(-1, 1, 3).reshape({-1, 2}).transpose(0, -1).slice(1, 4, 6).broadcast_to({2, 2, 2});
  });
  EXPECT_TRUE(work.launches.empty());
  EXPECT_EQ(view.to_vector(), (std::vector<float>{17, 21, 18, 22, 17, 21, 18, 22}));
}

TYPED_TEST(Tensor, ReshapeCopiesWhenItMust) {
  const auto x = upload(counting({2, 3}));
  const auto flat = x.transpose(0, 1).reshape({-1});
  x.assign(0);
  expect_equal(flat, list({0, 3, 1, 4, 2, 5}));
}

TYPED_TEST(Tensor, EveryViewIsWrittenAndReadInRowMajorOrder) {
  const Array values = counting({3, 5, 7});
  const std::vector<float> stored(values.values.begin(), values.values.end());
  for (const ViewKind kind : view_kinds) {
    TENSORKIT_TRACE(kind);
    const auto x = guarded(Array(values.shape), kind);
    x.copy_from(stored);
    expect_equal(x, values);
    expect_guards_intact(x);
    EXPECT_EQ(x.to_vector(), stored);
    EXPECT_EQ(x.read_async().get(), stored);
  }
}

TYPED_TEST(Tensor, NarrowWritesLeaveTheirNeighboursAlone) {
  for (const ViewKind kind : view_kinds) {
    TENSORKIT_TRACE(kind);
    const auto bytes = guarded<std::uint8_t>(Array({3, 1001}), kind);
    const auto halves = guarded<f16>(Array({3, 1001}), kind);
    expect_equal(bytes.assign(7), Array({3, 1001}, 7));
    expect_equal(halves.assign(7), Array({3, 1001}, 7));
    expect_guards_intact(bytes);
    expect_guards_intact(halves);
  }
  const auto bytes = guarded<std::uint8_t>(Array({3}), ViewKind::offset_3);
  bytes.copy_from({1, 2, 3});
  EXPECT_EQ(bytes.to_vector(), (std::vector<std::uint8_t>{1, 2, 3}));
  expect_guards_intact(bytes);
}

TYPED_TEST(Tensor, MayBeEmpty) {
  const auto x = tk::tensor(device(), std::vector<float>{}, {2, 0, 3});
  EXPECT_TRUE(x.transpose(0, 2).to_vector().empty());
  EXPECT_TRUE(x.read_async().get().empty());
  EXPECT_EQ(x.reshape({-1, 7}).shape(), (Shape{0, 7}));
  EXPECT_EQ(x.to(tk::Cpu{}).shape(), x.shape());
  EXPECT_EQ(upload(counting({4})).slice(0, 4, 4).clone().size(), 0);
}

std::string printed(const Array& values) {
  std::ostringstream out;
  out << upload(values);
  return out.str();
}

TYPED_TEST(Tensor, Prints) {
  EXPECT_EQ(printed(single(1.5)), "1.5");
  EXPECT_EQ(printed(counting({2, 3})), "[[0, 1, 2],\n [3, 4, 5]]");
  EXPECT_EQ(printed(counting({2000})), "[0, 1, 2, ..., 1997, 1998, 1999]");
  EXPECT_EQ(printed(Array({0})), "[]");
}

TYPED_TEST(Tensor, WrapsMemoryAndKeepsItsOwner) {
  if constexpr (TypeParam::has_pointers) {
    const TypeParam& dev = device();
    auto owner = std::make_shared<TestTensor<>>(upload(counting({6})));
    const std::weak_ptr<const void> watched = owner;
    {
      const auto backwards = tk::wrap(dev, owner->data() + 5, {6}, {-1}, owner);
      // Two tensors that overlap, though they share no buffer.
      tk::wrap(dev, owner->data(), {6}).assign(backwards);
      owner.reset();
      dev.sync();
      EXPECT_FALSE(watched.expired());
      expect_equal(backwards.clone(), counting({6}));
    }
    dev.sync();
    EXPECT_TRUE(watched.expired());
    expect_error({"wrap", "null"}, [&] { tk::wrap(dev, static_cast<float*>(nullptr), {2}); });
  } else {
    GTEST_SKIP() << "pointers do not reach this device's memory";
  }
}

TYPED_TEST(Tensor, ErrorsNameTheOpAndTheShapes) {
  const auto x = upload(counting({2, 3}));
  expect_error({"tensor", "2 values", "[3]"}, [] { tk::tensor(device(), {1.0F, 2.0F}, {3}); });
  expect_error({"copy_from", "1 values", "[2, 3]"}, [&] { x.copy_from({1.0F}); });
  expect_error({"item", "[2, 3]"}, [&] { x.item(); });
  expect_error({"slice", "[1, 4)", "[2, 3]"}, [&] { x.slice(1, 1, 4); });
  expect_error({"transpose", "axis 2", "[2, 3]"}, [&] { x.transpose(0, 2); });
  expect_error({"reshape", "[2, 3]", "[4, -1]"}, [&] { x.reshape({4, -1}); });
  expect_error({"reshape", "more than one -1"}, [&] { x.reshape({-1, -1}); });
  expect_error({"broadcast_to", "[2, 3]", "[3, 3]"}, [&] { x.broadcast_to({3, 3}); });
  expect_error({"[2, -1]", "negative"}, [] { tk::zeros(device(), {2, -1}); });
  expect_error("limit of 2^60", [] { tk::zeros(device(), {1 << 30, 1 << 30, 1 << 30}); });
  expect_error("at most 6 axes", [] { tk::zeros(device(), {1, 1, 1, 1, 1, 1, 1}); });
  expect_error("refers to nothing", [] { TestTensor<>().to_vector(); });
  expect_error("refers to nothing", [&] { tk::eval(x - TestTensor<>()); });
}

}  // namespace tensor_test
