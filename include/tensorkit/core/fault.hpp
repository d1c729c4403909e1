#pragma once

#include <cstdint>

#include "tensorkit/core/error.hpp"

namespace tensorkit::detail {

/// A bad index that a kernel found in its data, and skipped.
enum class Fault : std::uint32_t { none, label, row, row_gradient };

/// What a kernel leaves for the host. Racing writers do no harm: any one of them is a true report.
struct FaultRecord {
  Fault fault = Fault::none;
  std::int32_t value = 0;
};

inline void raise_if_set(const FaultRecord& record) {
  switch (record.fault) {
    case Fault::none:
      return;
    case Fault::label:
      fail("cross_entropy: label ", record.value,
           " is out of range: it is neither a class of the logits nor -100");
    case Fault::row:
      fail("get_rows: index ", record.value, " is out of range for the table");
    case Fault::row_gradient:
      fail("get_rows_back: index ", record.value, " is out of range for the table");
  }
}

}  // namespace tensorkit::detail
