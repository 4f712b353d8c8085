// Graphs, of which only the memory nodes are modelled.
#include "tests/sim/driver.h"

struct CUgraphNode_st {
  CUgraphNodeType type;
  CUdeviceptr address = 0;
  sim::U64 size = 0;
  int gpu = 0;
  std::shared_ptr<CUgraph_st> child;
};

struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  std::list<CUgraphNode_st> nodes;
  bool auto_free = false;
  CUcontext context = nullptr;
  sim::MemoryPtr memory;
};

namespace sim {

CUresult CaptureAllocation(CUstream stream, CUdeviceptr* out, U64 size) {
  *out = ReserveAddresses(size);
  stream->capture->nodes.push_back(
      {CU_GRAPH_NODE_TYPE_MEM_ALLOC, *out, size, stream->context->gpu});
  return CUDA_SUCCESS;
}

CUresult CaptureFree(CUstream stream, CUdeviceptr address) {
  const auto live = TheDriver().allocations.find(address);
  if (live != TheDriver().allocations.end() && live->second.family != Allocation::Family::kGraph) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  stream->capture->nodes.push_back({CU_GRAPH_NODE_TYPE_MEM_FREE, address});
  return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(misc-no-recursion): graphs nest.
std::list<CUgraphNode_st> MemoryNodesOf(CUgraph graph) {
  std::list<CUgraphNode_st> nodes;
  for (const CUgraphNode_st& node : graph->nodes)
    nodes.splice(nodes.end(), node.child ? MemoryNodesOf(node.child.get()) : std::list{node});
  return nodes;
}

}  // namespace sim

CUresult cuGraphCreate(CUgraph* out, unsigned /*flags*/) {
  *out = new CUgraph_st;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph, unsigned long long flags) {
  SIM_ENTER_CONTEXT();
  *out =
      new CUgraphExec_st{sim::MemoryNodesOf(graph),
                         (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0, context};
  if (++context->executable_count % 8 == 0)
    (*out)->memory = sim::AllocateVideo(context->gpu, sim::kBlock);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo* /*info*/) {
  SIM_ENTER();
  std::list<CUgraphNode_st> nodes = sim::MemoryNodesOf(graph);
  if (nodes.size() != executable->nodes.size()) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  executable->nodes = std::move(nodes);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  SIM_ENTER();
  --graph->context->executable_count;
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream /*stream*/) {
  SIM_ENTER_CONTEXT();
  context->broken = context->local_memory == nullptr;
  if (context->broken) return CUDA_ERROR_ILLEGAL_ADDRESS;
  for (const CUgraphNode_st& node : graph->nodes) {
    if (node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC || !driver.allocations.contains(node.address))
      continue;
    if (!graph->auto_free) return CUDA_ERROR_INVALID_VALUE;
    sim::FreeAllocation(node.address);
  }
  for (const CUgraphNode_st& node : graph->nodes) {
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
      sim::FreeAllocation(node.address);
    } else if (driver.gpus[node.gpu].graph_memory.Cover(node.address, node.size)) {
      driver.allocations[node.address] = {
          .family = sim::Allocation::Family::kGraph, .size = node.size, .gpu = node.gpu};
    } else {
      sim::Gpu& gpu = driver.gpus[node.gpu];
      std::vector<sim::MemoryPtr>& chunks = gpu.graph_memory.chunks;
      for (; chunks.size() > gpu.graph_memory.users.size(); chunks.pop_back())
        gpu.stranded.push_back(chunks.back());
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream /*stream*/) {
  SIM_ENTER();
  for (const CUgraphNode_st& node : graph->nodes) {
    if (node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) continue;
    sim::ChunkSet& memory = driver.gpus[node.gpu].graph_memory;
    if (!memory.Cover(node.address, node.size)) return CUDA_ERROR_OUT_OF_MEMORY;
    memory.Uncover(node.address, node.size);
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* out, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  const CUresult result = cuGraphInstantiateWithFlags(out, graph, parameters->flags);
  const bool uploads = (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0;
  return result == CUDA_SUCCESS && uploads ? cuGraphUpload(*out, parameters->hUploadStream)
                                           : result;
}

CUresult cuDeviceGraphMemTrim(CUdevice gpu) {
  SIM_ENTER();
  driver.gpus[gpu].graph_memory.Trim(0);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* /*after*/,
                                size_t /*count*/, CUDA_MEM_ALLOC_NODE_PARAMS* node) {
  SIM_ENTER();
  node->dptr = sim::ReserveAddresses(node->bytesize);
  *out = &graph->nodes.emplace_back(CUgraphNode_st{CU_GRAPH_NODE_TYPE_MEM_ALLOC, node->dptr,
                                                   node->bytesize, node->poolProps.location.id});
  return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12090
// Only a child that is moved to its parent, which is the kind that can have memory nodes.
CUresult cuGraphAddNode_v2(CUgraphNode* out, CUgraph graph, const CUgraphNode* /*after*/,
                           const CUgraphEdgeData* /*edges*/, size_t /*count*/,
                           CUgraphNodeParams* node) {
  if (node->type != CU_GRAPH_NODE_TYPE_GRAPH ||
      node->graph.ownership != CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE)
    return CUDA_ERROR_NOT_SUPPORTED;
  *out = &graph->nodes.emplace_back(
      CUgraphNode_st{.type = node->type, .child = std::shared_ptr<CUgraph_st>(node->graph.graph)});
  return CUDA_SUCCESS;
}

// This is from CUDA 13.4.
SIM_EXPORT CUresult cuGraphAddNode_v3(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                                      const CUgraphEdgeData* edges, size_t count,
                                      CUgraphNodeParams* node) {
  return node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC
             ? cuGraphAddMemAllocNode(out, graph, after, count,
                                      reinterpret_cast<CUDA_MEM_ALLOC_NODE_PARAMS*>(&node->alloc))
             : cuGraphAddNode_v2(out, graph, after, edges, count, node);
}
#endif

CUresult cuGraphAddChildGraphNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* /*after*/,
                                  size_t /*count*/, CUgraph child) {
  *out = &graph->nodes.emplace_back(CUgraphNode_st{.type = CU_GRAPH_NODE_TYPE_GRAPH,
                                                   .child = std::make_shared<CUgraph_st>(*child)});
  return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* out) {
  *out = node->child.get();
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = graph->nodes.size();
  for (CUgraphNode_st& node : graph->nodes) {
    if (nodes != nullptr) *nodes++ = &node;
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  *type = node->type;
  return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS* out) {
  out->dptr = node->address;
  out->bytesize = node->size;
  out->poolProps.location.id = node->gpu;
  return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* out) {
  *out = node->address;
  return CUDA_SUCCESS;
}
