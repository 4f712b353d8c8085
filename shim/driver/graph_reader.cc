#include "shim/driver/graph_reader.h"

namespace cumemshim {

GraphReader GraphReader::Resolve() {
  GraphReader reader;
  reader.nodes_.Bind("cuGraphGetNodes");
  reader.type_.Bind("cuGraphNodeGetType");
  reader.allocation_.Bind("cuGraphMemAllocNodeGetParams");
  reader.free_.Bind("cuGraphMemFreeNodeGetParams");
  reader.child_.Bind("cuGraphChildGraphNodeGetGraph");
  return reader;
}

MemoryNodes GraphReader::Read(CUgraph graph) const {
  MemoryNodes found;
  for (std::vector<CUgraph> graphs = {graph}; !graphs.empty();) {
    graph = graphs.back();
    graphs.pop_back();
    size_t count = 0;
    if (!nodes_(graph, nullptr, &count) || count == 0) continue;
    std::vector<CUgraphNode> nodes(count);
    if (!nodes_(graph, nodes.data(), &count)) continue;
    for (CUgraphNode node : nodes) {
      CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
      type_(node, &type);
      CUDA_MEM_ALLOC_NODE_PARAMS allocation{};
      CUdeviceptr freed = 0;
      CUgraph child = nullptr;
      if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && allocation_(node, &allocation)) {
        found.allocations.push_back(
            {Address{allocation.dptr}, allocation.bytesize, allocation.poolProps.location.id});
      } else if (type == CU_GRAPH_NODE_TYPE_MEM_FREE && free_(node, &freed)) {
        found.frees.push_back(Address{freed});
      } else if (type == CU_GRAPH_NODE_TYPE_GRAPH && child_(node, &child)) {
        graphs.push_back(child);
      }
    }
  }
  return found;
}

}  // namespace cumemshim
