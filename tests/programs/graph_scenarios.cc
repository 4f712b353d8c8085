// Graphs that allocate.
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
