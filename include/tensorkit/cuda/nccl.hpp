#pragma once

// tensorkit::Nccl: data-parallel training on CUDA. Compile with nvcc, and link NCCL.

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkit/cuda.hpp"
#include "tensorkit/train/ranks.hpp"

namespace tensorkit {

/// What the ranks of one job meet by. nvcc crashes on a container of NCCL's own unnamed struct.
struct NcclId {
  ncclUniqueId value{};
};

struct NcclOptions {
  int rank = 0;
  int size = 1;
  /// The most that one group of NCCL calls holds. The same on all ranks.
  std::int64_t bucket_bytes = Ranks::default_bucket_bytes * 16;
};

/// Ranks with a GPU each. Collectives work in place on the device's stream, and in its graphs, so
/// the host never waits for them.
class Nccl final : public Ranks {
 public:
  /// One rank makes it and hands it to the others, for instance by `Mpi::gather`.
  static NcclId new_id() {
    NcclId id;
    check("Nccl", ncclGetUniqueId(&id.value));
    return id;
  }

  /// Waits until all ranks have called it with this id.
  Nccl(Cuda device, const NcclId& id, const NcclOptions& options = {})
      : Ranks(options.bucket_bytes), device_(std::move(device)), options_(options) {
    if (options.rank < 0 || options.rank >= options.size) {
      detail::fail("Nccl: there is no rank ", options.rank, " among ", options.size);
    }
    const cuda::CurrentDevice current(device_.index());
    check("Nccl", ncclCommInitRank(&communicator_, options.size, id.value, options.rank));
  }

  /// A rank that is failing must not wait for the others.
  ~Nccl() override {
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      ncclCommAbort(communicator_);
    } else {
      if (cudaStreamSynchronize(device_.stream()) != cudaSuccess) cudaGetLastError();
      ncclCommDestroy(communicator_);
    }
  }

  int rank() const override { return options_.rank; }
  int size() const override { return options_.size; }

  void launch(detail::Collective collective, std::span<const detail::View> tensors) const override {
    static constexpr detail::Kernel kernel{.run = &exchange};
    for (const detail::View& tensor : tensors) {
      if (same_device(tensor.context(), device_.context())) continue;
      detail::fail(name_of(collective), ": NCCL works on ", device_.name(), ", but a tensor is on ",
                   tensor.context().name(), "; use Mpi for a model on several devices");
    }
    const Group group{communicator_, collective};
    for (const detail::Bucket& bucket : detail::buckets_of(tensors, bucket_bytes())) {
      std::vector<detail::Operand> operands;
      operands.reserve(bucket.parts.size());
      for (const detail::Bytes& part : bucket.parts) {
        operands.push_back(part.operand(detail::Access::update));
      }
      detail::submit({.name = name_of(collective),
                      .kernel = &kernel,
                      .context = &device_.context(),
                      .operands = operands,
                      .parameter_bytes = detail::bytes_of(group)});
    }
  }

 private:
  struct Group {
    ncclComm_t communicator;
    detail::Collective collective;
  };

  static void check(std::string_view op, ncclResult_t status) {
    if (status != ncclSuccess) detail::fail(op, ": NCCL reports ", ncclGetErrorString(status));
  }

  /// NCCL fuses the calls of a group, so small tensors need no packing.
  static void exchange(const detail::Launch& launch) {
    const auto [communicator, collective] = launch.parameters<Group>();
    const cuda::Enqueue enqueue(static_cast<cuda::Context&>(*launch.context));
    check(launch.name, ncclGroupStart());
    ncclResult_t status = ncclSuccess;
    for (const detail::Operand& operand : launch.operands) {
      void* data = reinterpret_cast<void*>(operand.address());
      const auto bytes = static_cast<std::size_t>(operand.layout.shape[0]);
      status = collective == detail::Collective::sum
                   ? ncclAllReduce(data, data, bytes / sizeof(float), ncclFloat, ncclSum,
                                   communicator, enqueue.stream())
                   : ncclBroadcast(data, data, bytes, ncclUint8, 0, communicator, enqueue.stream());
      if (status != ncclSuccess) break;
    }
    const ncclResult_t ended = ncclGroupEnd();
    check(launch.name, status != ncclSuccess ? status : ended);
  }

  Cuda device_;
  NcclOptions options_;
  ncclComm_t communicator_ = nullptr;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace tensorkit
