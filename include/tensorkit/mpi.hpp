#pragma once

// tensorkit::Mpi: data-parallel training on any back end. Link an MPI library.

#include <mpi.h>
#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <map>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tensorkit/train/ranks.hpp"

namespace tensorkit {

struct MpiOptions {
  /// It is duplicated, so the host program's own messages stay apart.
  MPI_Comm communicator = MPI_COMM_WORLD;
  /// The most that one message holds. The same on all ranks.
  std::int64_t bucket_bytes = Ranks::default_bucket_bytes;
};

/// The ranks of an MPI job. The host passes the messages, so a GPU's tensors go through pinned or
/// host-visible memory, a bucket at a time, and MPI need not know of GPUs.
class Mpi final : public Ranks {
 public:
  /// Initialises MPI unless the host program has, and then finalises it too.
  explicit Mpi(const MpiOptions& options = {}) : Ranks(options.bucket_bytes) {
    int state = 0;
    MPI_Finalized(&state);
    if (state != 0) detail::fail("Mpi: MPI has been finalised, and cannot start again");
    MPI_Initialized(&state);
    owns_library_ = state == 0;
    if (owns_library_)
      check("Mpi", MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &state));
    check("Mpi", MPI_Comm_dup(options.communicator, &communicator_));
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);

    MPI_Comm machine = MPI_COMM_NULL;
    check("Mpi",
          MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
    MPI_Comm_rank(machine, &local_rank_);
    MPI_Comm_size(machine, &local_size_);
    core_sharers_ = count_core_sharers(machine);
    MPI_Comm_free(&machine);
  }

  /// A rank that is failing must not wait for the others, which may be waiting for it. When it
  /// exits without finalising, the launcher ends the job with an error.
  ~Mpi() override {
    int finalised = 0;
    MPI_Finalized(&finalised);
    if (finalised != 0 || std::uncaught_exceptions() > exceptions_at_start_) return;
    MPI_Comm_free(&communicator_);
    if (owns_library_) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  /// Among the ranks on this machine: for choosing a GPU.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  /// How many of those, this one included, could run on any of its cores when they joined.
  int core_sharers() const { return core_sharers_; }

  /// Waits for all ranks, and returns each one's value: for losses, or for agreeing to stop.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> gather(const T& value) const {
    std::vector<T> values(static_cast<std::size_t>(size_));
    gather(std::as_bytes(std::span(&value, 1)), values.data());
    return values;
  }

  /// The same for bytes. `all` has room for every rank's.
  void gather(std::span<const std::byte> own, void* all) const {
    detail::require_not_recording("gather");
    const auto count = static_cast<int>(own.size());
    check("gather",
          MPI_Allgather(own.data(), count, MPI_BYTE, all, count, MPI_BYTE, communicator_));
  }

  void launch(detail::Collective collective, std::span<const detail::View> tensors) const override {
    using detail::Bytes;
    const std::vector buckets = detail::buckets_of(tensors, bucket_bytes());
    std::map<const detail::Context*, detail::BufferRef> staging;  // which a device's buckets share
    for (const detail::Bucket& bucket : buckets) {
      detail::Context& context = bucket.parts.front().context();
      if (context.is_host() && bucket.parts.size() == 1) {
        submit(collective, bucket.parts.front());
        continue;
      }
      detail::BufferRef& packed = staging[&context];
      if (!packed) {
        const std::int64_t most = std::ranges::max(buckets, {}, &detail::Bucket::bytes).bytes;
        packed = allocate_placed(context, static_cast<std::size_t>(most), detail::Memory::host);
      }
      const auto for_each_part = [&](auto visit) {
        for (std::int64_t offset = 0; const Bytes& part : bucket.parts) {
          visit(part, Bytes(packed).piece(offset, part.size));
          offset += part.size;
        }
      };
      for_each_part([](const Bytes& part, const Bytes& slot) { transfer("pack", part, slot); });
      submit(collective, Bytes(packed).piece(0, bucket.bytes));
      for_each_part([](const Bytes& part, const Bytes& slot) { transfer("unpack", slot, part); });
    }
  }

 private:
  struct Message {
    MPI_Comm communicator;
    detail::Collective collective;
  };

  static void check(std::string_view op, int status) {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    detail::fail(op, ": MPI reports ", std::string_view(text.data(), length));
  }

  int count_core_sharers([[maybe_unused]] MPI_Comm machine) const {
#ifdef CPU_COUNT
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0) std::memset(&own, 0xFF, sizeof own);
    std::vector<cpu_set_t> all(static_cast<std::size_t>(local_size_));
    check("Mpi",
          MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, machine));
    int sharers = 0;
    for (cpu_set_t& shared : all) {
      CPU_AND(&shared, &shared, &own);
      if (CPU_COUNT(&shared) > 0) ++sharers;
    }
    return sharers;
#else
    return local_size_;
#endif
  }

  static void exchange(const detail::Launch& launch) {
    launch.context->sync();
    const auto [communicator, collective] = launch.parameters<Message>();
    std::byte* data = launch.operands[0].host();
    const auto bytes = static_cast<int>(launch.operands[0].layout.shape[0]);
    check(launch.name,
          collective == detail::Collective::sum
              ? MPI_Allreduce(MPI_IN_PLACE, data, bytes / 4, MPI_FLOAT, MPI_SUM, communicator)
              : MPI_Bcast(data, bytes, MPI_BYTE, 0, communicator));
  }

  void submit(detail::Collective collective, const detail::Bytes& bytes) const {
    static constexpr detail::Kernel kernel{.run = &exchange, .on_host = true};
    const detail::Operand operand = bytes.operand(detail::Access::update);
    const Message message{communicator_, collective};
    detail::submit({.name = name_of(collective),
                    .kernel = &kernel,
                    .context = &bytes.context(),
                    .operands = {&operand, 1},
                    .parameter_bytes = detail::bytes_of(message)});
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  int core_sharers_ = 1;
  bool owns_library_ = false;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace tensorkit
