// One rank: all that a machine with one GPU can show. ../ranks builds it where NCCL is found.

#include <algorithm>
#include <vector>

#include "support/backend.hpp"
#include "tensorkit/cuda/nccl.hpp"

namespace nccl_test {
using namespace tensorkit::test;
TENSORKIT_TEST_SUITE(Nccl);

/// The weights after three steps, of which the last two are replayed.
Array trained(const tk::Ranks* ranks) {
  const tk::Var w = tk::param(upload(uniform({300}, 1)));
  const tk::Var b = tk::param(upload(uniform({1}, 2)));
  tk::AdamW optimizer({w, b}, {.lr = 0.1}, {.max_norm = 1, .ranks = ranks});
  const auto gradients = [&] { optimizer.backward(tk::sum(w * b), 3); };
  const Work work = work_of([&] { optimizer.step(gradients); });
  EXPECT_EQ(std::count(work.launches.begin(), work.launches.end(), "all_reduce"), ranks ? 2 : 0);
  const tk::Graph step = tk::record(device(), [&] { optimizer.step(gradients); });
  step.run();
  step.run();
  return download(w.value());
}

TYPED_TEST(Nccl, OneRankGivesTheBitsOfNone) {
  const tk::Nccl ranks(device(), tk::Nccl::new_id(), {.bucket_bytes = 1024});
  expect_equal(trained(&ranks), trained(nullptr));
}

TYPED_TEST(Nccl, FaultsNameTheirCause) {
  expect_error("no rank 1 among 1", [] { tk::Nccl(device(), {}, {.rank = 1}); });
  const tk::Nccl ranks(device(), tk::Nccl::new_id());
  const tk::Tensor on_host = tk::empty(tk::Cpu{1}, {1});
  expect_error("a tensor is on CPU",
               [&] { ranks.launch(tk::detail::Collective::sum, {&on_host.view(), 1}); });
}

}  // namespace nccl_test
