#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tensorkit/cuda/runtime.hpp"

namespace tensorkit::cuda {

using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

/// Builds a CUDA graph from the work put on a private stream, step by step. A step follows only
/// the steps named for it, whatever the order of the stream.
class Capture {
 public:
  /// Relaxed, since a step may allocate, and other threads go on with their own CUDA calls.
  Capture() : stream_(new_stream(cudaStreamNonBlocking)) {
    check("record", cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed));
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    if (!open_) return;
    cudaGraph_t abandoned = nullptr;
    if (cudaStreamEndCapture(stream(), &abandoned) == cudaSuccess) cudaGraphDestroy(abandoned);
    cudaGetLastError();
  }

  cudaStream_t stream() const { return stream_.get(); }

  void begin_step(std::span<const std::uint32_t> after) {
    std::vector<cudaGraphNode_t> nodes;
    for (const std::uint32_t step : after) {
      nodes.insert(nodes.end(), last_nodes_[step].begin(), last_nodes_[step].end());
    }
    std::sort(nodes.begin(), nodes.end());
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    check("record",
          cudaStreamUpdateCaptureDependencies(stream(), nodes.data(),
#if CUDART_VERSION >= 13000
                                              nullptr,
#endif
                                              nodes.size(), cudaStreamSetCaptureDependencies));
  }

  void end_step() {
    const std::span<const cudaGraphNode_t> nodes = frontier();
    last_nodes_.emplace_back(nodes.begin(), nodes.end());
  }

  /// Whether the next node may start early: only kernels can say when.
  bool follows_only_kernels() const {
    const std::span<const cudaGraphNode_t> nodes = frontier();
    return CUDART_VERSION >= 12030 && std::all_of(nodes.begin(), nodes.end(), is_kernel);
  }

  GraphExec finish() {
    open_ = false;
    cudaGraph_t raw_graph = nullptr;
    check("record", cudaStreamEndCapture(stream(), &raw_graph));
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(raw_graph);
    cudaGraphExec_t executable = nullptr;
    check("record", cudaGraphInstantiate(&executable, graph.get(), 0));
    return GraphExec(executable);
  }

 private:
  static bool is_kernel(cudaGraphNode_t node) {
    cudaGraphNodeType type{};
    check("record", cudaGraphNodeGetType(node, &type));
    return type == cudaGraphNodeTypeKernel;
  }

  /// The nodes that the next one will follow.
  std::span<const cudaGraphNode_t> frontier() const {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    std::size_t count = 0;
    check("record", cudaStreamGetCaptureInfo(stream(), &status, nullptr, nullptr, &nodes,
#if CUDART_VERSION >= 13000
                                             nullptr,
#endif
                                             &count));
    return {nodes, count};
  }

  Stream stream_;
  std::vector<std::vector<cudaGraphNode_t>> last_nodes_;  // of each finished step
  bool open_ = true;
};

}  // namespace tensorkit::cuda
