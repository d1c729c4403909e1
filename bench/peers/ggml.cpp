// The f32 cases in ggml, on the CPU or on Vulkan. A batch is one graph, timed by the host's clock.

#include <ggml-cpp.h>
#ifdef TENSORKIT_BENCH_VULKAN
#include <ggml-vulkan.h>
#else
#include <ggml-cpu.h>
#endif

#include <algorithm>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "harness/harness.hpp"
#include "peers/noise.hpp"

namespace bench {
namespace {

#ifdef TENSORKIT_BENCH_VULKAN
constexpr bool is_gpu = true;
ggml_backend_t open_backend() { return ggml_backend_vk_init(0); }
#else
constexpr bool is_gpu = false;
ggml_backend_t open_backend() {
  ggml_backend_t cpu = ggml_backend_cpu_init();
  ggml_backend_cpu_set_n_threads(cpu, settings().threads);
  return cpu;
}
#endif

ggml_backend_t backend() {
  static const ggml_backend_ptr instance(open_backend());
  return instance.get();
}

constexpr std::size_t most_nodes = 16384;

ggml_context_ptr new_context() {
  const std::size_t bytes =
      most_nodes * ggml_tensor_overhead() + ggml_graph_overhead_custom(most_nodes, false);
  return ggml_context_ptr(ggml_init({bytes, nullptr, true}));
}

ggml_backend_buffer_ptr allocate(ggml_context* tensors) {
  ggml_backend_buffer_ptr memory(ggml_backend_alloc_ctx_tensors(tensors, backend()));
  if (!memory) throw std::runtime_error("ggml is out of memory");
  return memory;
}

class Graph {
 public:
  ggml_context* context() const { return context_.get(); }

  void add(ggml_tensor* result) const {
    ggml_set_output(result);
    ggml_build_forward_expand(graph_, result);
  }

  /// False if the back end lacks one of the ops.
  bool prepare() const {
    for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
      if (!ggml_backend_supports_op(backend(), ggml_graph_node(graph_, i))) return false;
    }
    return ggml_gallocr_alloc_graph(allocator_.get(), graph_);
  }

  void run() const {
    if (ggml_backend_graph_compute(backend(), graph_) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ggml could not compute a graph");
    }
  }

 private:
  ggml_context_ptr context_ = new_context();
  ggml_cgraph* graph_ = ggml_new_graph_custom(context(), most_nodes, false);
  ggml_gallocr_ptr allocator_{ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend()))};
};

/// Normal values on the device. Operands are copied from them, which is faster than an upload.
ggml_tensor* noise() {
  static const ggml_context_ptr context = new_context();
  static ggml_tensor* const tensor = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1 << 24);
  static const ggml_backend_buffer_ptr memory = [] {
    ggml_backend_buffer_ptr buffer = allocate(context.get());
    std::vector<float> values(ggml_nelements(tensor));
    fill_normal(values);
    ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
    return buffer;
  }();
  return tensor;
}

/// The operands and the graph of one batch. Shapes are row-major, the reverse of ggml's.
class Batch : public Case, public Graph {
 public:
  explicit Batch(const Case& c) : Case(c) {}

  ggml_tensor* empty(Extents extents, ggml_type element = GGML_TYPE_F32) const {
    std::ranges::reverse(extents);
    const auto rank = static_cast<int>(extents.size());
    return ggml_new_tensor(operands_.get(), element, rank, extents.data());
  }

  ggml_tensor* normal() const { return normal(shape); }

  ggml_tensor* normal(const Extents& extents, ggml_type element = GGML_TYPE_F32) const {
    ggml_tensor* tensor = empty(extents, element);
    ggml_context* ctx = fill_.context();
    const std::int64_t size = ggml_nelements(tensor);
    for (std::int64_t at = 0; at < size; at += ggml_nelements(noise())) {
      const std::int64_t length = std::min(size - at, ggml_nelements(noise()));
      fill_.add(ggml_cpy(ctx, ggml_view_1d(ctx, noise(), length, 0),
                         ggml_view_1d(ctx, tensor, length, at * ggml_type_size(element))));
    }
    return tensor;
  }

  ggml_tensor* positive(const Extents& extents) const {
    ggml_tensor* tensor = normal(extents);
    fill_.add(ggml_abs_inplace(fill_.context(), tensor));
    return tensor;
  }

  template <class T>
  ggml_tensor* given(const std::vector<T>& values) {
    ggml_tensor* tensor =
        empty({std::ssize(values)}, std::same_as<T, float> ? GGML_TYPE_F32 : GGML_TYPE_I32);
    uploads_.emplace_back(
        [=] { ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor)); });
    return tensor;
  }

  bool load() {
    memory_ = allocate(operands_.get());
    if (!prepare() || !fill_.prepare()) return false;
    for (const auto& upload : uploads_) upload();
    fill_.run();
    return true;
  }

 private:
  ggml_context_ptr operands_ = new_context();
  ggml_backend_buffer_ptr memory_;
  Graph fill_;
  std::vector<std::function<void()>> uploads_;
};

/// `build` adds one call to the batch, and returns its last result.
void define(const std::string& op, ggml_tensor* (*build)(ggml_context*, Batch&)) {
  implement(op, [build](const Case& c) -> Timer {
    if (tk::size_of(c.type) != 4) return {};
    const auto batch = std::make_shared<Batch>(c);
    const int calls = batch_size(c);
    for (int i = 0; i < calls; ++i) batch->add(build(batch->context(), *batch));
    if (!batch->load()) return {};
    return [=] { return host_seconds([&] { batch->run(); }) / calls; };
  });
}

ggml_tensor* parameter(const Batch& b, std::int64_t size) {
  ggml_tensor* weight = b.normal({size});
  ggml_set_param(weight);
  return weight;
}

ggml_tensor* adamw(ggml_context* ctx, Batch& b, const Extents& sizes) {
  ggml_tensor* options = b.given<float>({1e-3F, 0.9F, 0.999F, 1e-8F, 0.01F, 1.5F, 100});
  ggml_tensor* last = nullptr;
  for (const std::int64_t n : sizes) {
    last = ggml_opt_step_adamw(ctx, parameter(b, n), b.normal({n}), b.normal({n}), b.positive({n}),
                               options);
    b.add(last);
  }
  return last;
}

template <auto Rope>
ggml_tensor* rope(ggml_context* ctx, Batch& b) {
  return Rope(ctx, b.normal(), b.given(shuffled(b.shape.at(1))), nullptr,
              static_cast<int>(b.width()), GGML_ROPE_TYPE_NEOX, 0, 1e4F, 1, 0, 1, 32, 1);
}

void define_maps() {
  define("sub", [](auto ctx, Batch& b) { return ggml_sub(ctx, b.normal(), b.normal()); });
  define("silu", [](auto ctx, Batch& b) { return ggml_silu(ctx, b.normal()); });
  define("silu_back",
         [](auto ctx, Batch& b) { return ggml_silu_back(ctx, b.normal(), b.normal()); });
  define("fused_map", [](auto ctx, Batch& b) {
    ggml_tensor* a = b.normal();
    ggml_tensor* gated = ggml_mul(ctx, ggml_silu(ctx, b.normal()), b.normal());
    return ggml_sub(ctx, ggml_add(ctx, ggml_mul(ctx, a, b.normal()), gated),
                    ggml_scale(ctx, a, 0.5F));
  });
}

void define_reductions() {
  define("sum", [](auto ctx, Batch& b) { return ggml_sum(ctx, b.normal()); });
  define("argmax", [](auto ctx, Batch& b) { return ggml_argmax(ctx, b.normal()); });
  define("squared_error", [](auto ctx, Batch& b) {
    return ggml_sum(ctx, ggml_sqr(ctx, ggml_sub(ctx, b.normal(), b.normal())));
  });
  define("count_equal", [](auto ctx, Batch& b) {
    return ggml_count_equal(ctx, b.normal(b.shape, GGML_TYPE_I32),
                            b.normal(b.shape, GGML_TYPE_I32));
  });
}

void define_rows() {
  define("rms_norm", [](auto ctx, Batch& b) { return ggml_rms_norm(ctx, b.normal(), norm_eps); });
  define("rms_norm_back", [](auto ctx, Batch& b) {
    return ggml_rms_norm_back(ctx, b.normal(), b.normal(), norm_eps);
  });
  define("layer_norm", [](auto ctx, Batch& b) {
    ggml_tensor* scaled =
        ggml_mul(ctx, ggml_norm(ctx, b.normal(), norm_eps), b.normal({b.width()}));
    return ggml_add(ctx, scaled, b.normal({b.width()}));
  });
  define("softmax", [](auto ctx, Batch& b) { return ggml_soft_max(ctx, b.normal()); });
  define("softmax_back", [](auto ctx, Batch& b) {
    return ggml_soft_max_ext_back(ctx, b.normal(), b.normal(), 1, 0);
  });
  // ggml takes dense labels only.
  define("cross_entropy", [](auto ctx, Batch& b) {
    return ggml_cross_entropy_loss(ctx, b.normal(), b.positive(b.shape));
  });
  define("cross_entropy_and_back", [](auto ctx, Batch& b) {
    ggml_tensor* logits = b.normal();
    ggml_tensor* labels = b.positive(b.shape);
    b.add(ggml_cross_entropy_loss(ctx, logits, labels));
    return ggml_cross_entropy_loss_back(ctx, b.given<float>({1}), logits, labels);
  });
}

void define_indexing() {
  define("repeat", [](auto ctx, Batch& b) {
    return ggml_repeat_4d(ctx, b.normal({b.width()}), b.width(), b.rows(), 1, 1);
  });
  define("repeat_back", [](auto ctx, Batch& b) {
    return ggml_repeat_back(ctx, b.normal(), b.empty({b.width()}));
  });
  define("concat", [](auto ctx, Batch& b) {
    const Extents half{b.rows(), b.width() / 2};
    return ggml_concat(ctx, b.normal(half), b.normal(half), 0);
  });
  define("rope", rope<ggml_rope_ext>);
  define("rope_back", rope<ggml_rope_ext_back>);
  define("get_rows", [](auto ctx, Batch& b) {
    return ggml_get_rows(ctx, b.normal(), b.given(shuffled(b.rows())));
  });
  define("get_rows_back", [](auto ctx, Batch& b) {
    ggml_tensor* dy = b.normal();
    return ggml_get_rows_back(ctx, dy, b.given(shuffled(b.rows())), dy);
  });
}

void define_steps() {
  define("adamw", [](auto ctx, Batch& b) { return adamw(ctx, b, {b.count()}); });
  define("adamw_model", [](auto ctx, Batch& b) { return adamw(ctx, b, parameter_sizes(b.shape)); });
  define("sgd_model", [](auto ctx, Batch& b) {
    ggml_tensor* options = b.given<float>({1e-3F, 0});
    ggml_tensor* last = nullptr;
    for (const std::int64_t n : parameter_sizes(b.shape)) {
      last = ggml_opt_step_sgd(ctx, parameter(b, n), b.normal({n}), options);
      b.add(last);
    }
    return last;
  });
}

std::string describe() {
  return std::string(ggml_backend_dev_description(ggml_backend_get_device(backend()))) + ", ggml " +
         ggml_version();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  bench::define_maps();
  bench::define_reductions();
  bench::define_rows();
  bench::define_indexing();
  bench::define_steps();
  return bench::run(argc, argv, {bench::is_gpu, bench::describe});
}
