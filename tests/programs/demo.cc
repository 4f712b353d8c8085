// The program that tools/demo runs: a video pipeline with a leak and a fragmented pool. It knows
// nothing of the shim.
#include <cuda.h>

#include <cstdio>
#include <vector>

namespace {

constexpr std::size_t kMiB = 1 << 20;

class Pipeline {
 public:
  Pipeline() {
    cuuint64_t keep_everything = ~0ULL;
    cuDeviceGetDefaultMemPool(&pool_, 0);
    cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything);
  }

  // Keeps one tile in sixteen as a thumbnail, which holds the pool's chunks in place.
  void BuildThumbnails() {
    std::vector<CUdeviceptr> tiles(128);
    for (CUdeviceptr& tile : tiles) cuMemAllocAsync(&tile, 4 * kMiB, nullptr);
    for (std::size_t i = 0; i < tiles.size(); ++i) {
      if (i % 16 != 0) cuMemFreeAsync(tiles[i], nullptr);
    }
  }

  static bool DecodeFrame(int frame) {
    CUdeviceptr scratch = 0;
    if (cuMemAlloc(&scratch, 48 * kMiB) != CUDA_SUCCESS) return false;
    const bool is_blank = frame % 4 == 0;
    if (is_blank) return true;  // The leak: this path forgets the scratch buffer.
    return cuMemFree(scratch) == CUDA_SUCCESS;
  }

 private:
  CUmemoryPool pool_ = nullptr;
};

}  // namespace

int main() {
  CUcontext context = nullptr;
  if (cuInit(0) != CUDA_SUCCESS || cuDevicePrimaryCtxRetain(&context, 0) != CUDA_SUCCESS) {
    std::puts("demo: no usable GPU");
    return 1;
  }
  cuCtxSetCurrent(context);
  Pipeline pipeline;
  pipeline.BuildThumbnails();
  int frame = 0;
  while (frame < 200 && Pipeline::DecodeFrame(frame)) ++frame;
  std::printf("demo: decoded %d of 200 frames\n", frame);
}
