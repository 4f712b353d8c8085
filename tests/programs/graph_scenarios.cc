// Graphs that allocate.
#include <dlfcn.h>

#include "tests/programs/scenario.h"

SCENARIO(GraphOutlives) {
  StartCuda();
  CUstream stream = NewStream();
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUdeviceptr block = 0;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_AT("site", cuMemAllocAsync(&block, 256 * kMiB, stream));
  CHECK(cuStreamEndCapture(stream, &graph));
  CHECK(cuGraphInstantiateWithFlags(&executable, graph,
                                    CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
  CHECK(cuGraphDestroy(graph));
  Checkpoint("instantiated");
  for (int i = 0; i < 3; ++i) CHECK(cuGraphLaunch(executable, stream));
  CHECK(cuStreamSynchronize(stream));
  CHECK(cuGraphExecDestroy(executable));
  Checkpoint("launched");

  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(cuMemFreeAsync(block, stream));
  CHECK(cuStreamEndCapture(stream, &graph));
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  Checkpoint("free_captured");
  CHECK(cuGraphLaunch(executable, stream));
  CHECK(cuStreamSynchronize(stream));
  CHECK(cuGraphExecDestroy(executable));
  CHECK(cuGraphDestroy(graph));
  Checkpoint("freed");
  CHECK(cuDeviceGraphMemTrim(0));
  Checkpoint("trimmed");
}

SCENARIO(GraphNodeAndReset) {
  StartCuda();
  AllocateInGraph(40 * kMiB, nullptr);
  CHECK(cuCtxSynchronize());
  Checkpoint("launched");
  CHECK(cuDevicePrimaryCtxReset(0));
  StartCuda();
  Checkpoint("restarted");
}

SCENARIO(GraphCapture) {
  StartCuda();
  CUstream stream = NewStream();
  CUdeviceptr block = 0;
  CHECK(cuMemAllocAsync(&block, kMiB, stream));
  CHECK(cuMemFreeAsync(block, stream));
  CHECK(cuStreamSynchronize(stream));
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int i = 0; i < 4; ++i) {
    CHECK(cuMemAllocAsync(&block, 256 * kMiB, stream));
    if (i == 0) Checkpoint("capturing");
    CHECK(cuMemFreeAsync(block, stream));
  }
  CHECK(cuStreamEndCapture(stream, &graph));
  CUgraphExec executable = nullptr;
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(cuGraphLaunch(executable, stream));
  CHECK(cuStreamSynchronize(stream));
  Checkpoint("launched");
  CHECK(cuGraphExecDestroy(executable));
  CHECK(cuGraphDestroy(graph));
  CHECK(cuDeviceGraphMemTrim(0));
  Checkpoint("trimmed");
  CHECK(cuStreamDestroy(stream));
}

static CUgraph GraphThatAllocates(CUstream stream, int count, std::size_t size, CUdeviceptr* last) {
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int i = 0; i < count; ++i) CHECK(cuMemAllocAsync(last, size, stream));
  CHECK(cuStreamEndCapture(stream, &graph));
  return graph;
}

static void LaunchThenFree(CUgraphExec executable, CUstream stream, CUdeviceptr block) {
  CHECK(cuGraphLaunch(executable, stream));
  CHECK(cuStreamSynchronize(stream));
  Checkpoint("launched");
  CHECK(cuMemFreeAsync(block, stream));
  CHECK(cuGraphExecDestroy(executable));
  CHECK(cuStreamDestroy(stream));
}

SCENARIO(GraphUpdated) {
  StartCuda();
  CUstream stream = NewStream();
  CUdeviceptr block = 0;
  CUdeviceptr unused = 0;
  CUgraph first = GraphThatAllocates(stream, 1, 8 * kMiB, &unused);
  CUgraph second = GraphThatAllocates(stream, 1, 24 * kMiB, &block);
  CUgraph longer = GraphThatAllocates(stream, 2, kMiB, &unused);
  CUgraphExec executable = nullptr;
  CUgraphExecUpdateResultInfo info{};
  CHECK(cuGraphInstantiateWithFlags(&executable, first, 0));
  if (cuGraphExecUpdate(executable, second, &info) != CUDA_SUCCESS) std::exit(77);
  CHECK_FAILS(cuGraphExecUpdate(executable, longer, &info), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  for (CUgraph graph : {first, second, longer}) CHECK(cuGraphDestroy(graph));
  LaunchThenFree(executable, stream, block);
}

SCENARIO(GraphInAGraph) {
#if CUDA_VERSION >= 12090
  StartCuda();
  CUstream stream = NewStream();
  CUdeviceptr block = 0;
  CUgraph graph = GraphThatAllocates(stream, 1, 24 * kMiB, &block);
  for (int depth = 0; depth < 2; ++depth) {
    CUgraphNodeParams child{};
    child.type = CU_GRAPH_NODE_TYPE_GRAPH;
    child.graph = {graph, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE};
    CUgraphNode node = nullptr;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddNode_v2(&node, graph, nullptr, nullptr, 0, &child));
  }
  CUgraphExec executable = nullptr;
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(cuGraphDestroy(graph));
  LaunchThenFree(executable, stream, block);
#else
  std::exit(77);
#endif
}

// Leaves two graphs undestroyed, of the four that captures end in.
SCENARIO(CaptureIntoGraphs) {
#if CUDA_VERSION >= 12030
  StartCuda();
  CUstream stream = NewStream();
  CUgraph kept = nullptr;
  CUgraph parent = nullptr;
  CUgraph child = nullptr;
  CUgraph ended = nullptr;
  CUgraphNode node = nullptr;
  CHECK_AT("created", cuGraphCreate(&kept, 0));
  CHECK(cuGraphCreate(&parent, 0));
  CHECK(cuGraphAddChildGraphNode(&node, parent, nullptr, 0, kept));
  CHECK(cuGraphChildGraphNodeGetGraph(node, &child));
  for (CUgraph graph : {kept, parent, child}) {
    CHECK(cuStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                      CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuStreamEndCapture(stream, &ended));
  }
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_AT("captured", cuStreamEndCapture(stream, &ended));
  CHECK(cuGraphDestroy(parent));
  CHECK(cuStreamDestroy(stream));
#else
  std::exit(77);
#endif
}

// Finds a function that the headers may be too old to declare. Without it the test is skipped.
template <typename... Arguments>
static CUresult CallNewer(const char* name, Arguments... arguments) {
  void* const function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  if (function == nullptr) std::exit(77);
  return reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...);
}

SCENARIO(NodeInTheThirdForm) {
#if CUDA_VERSION >= 12090
  StartCuda();
  CUstream stream = NewStream();
  CUgraph graph = nullptr;
  CHECK(cuGraphCreate(&graph, 0));
  CUgraphNodeParams parameters{};
  parameters.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
  parameters.alloc.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  parameters.alloc.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  parameters.alloc.bytesize = 24 * kMiB;
  CUgraphNode node = nullptr;
  CHECK(CallNewer("cuGraphAddNode_v3", &node, graph, nullptr, nullptr, size_t{0}, &parameters));
  CUgraphExec executable = nullptr;
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(cuGraphDestroy(graph));
  LaunchThenFree(executable, stream, parameters.alloc.dptr);
#else
  std::exit(77);
#endif
}

SCENARIO(RecaptureIntoAGraph) {
  StartCuda();
  CUstream stream = NewStream();
  CUgraph graph = nullptr;
  CHECK_AT("created", cuGraphCreate(&graph, 0));
  CHECK(CallNewer("cuStreamBeginRecaptureToGraph", stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph,
                  nullptr, nullptr));
  CHECK(cuStreamEndCapture(stream, &graph));
  CHECK(cuStreamDestroy(stream));
}
