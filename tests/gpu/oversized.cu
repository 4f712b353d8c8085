// Needs 3 GiB with its context, through each kind of allocation call, and checks every word.
#include <cuda_runtime.h>

#include <vector>

#include "tests/programs/harness.h"

constexpr std::size_t kBufferBytes = 52 * harness::kMiB;
constexpr std::size_t kWords = kBufferBytes / sizeof(unsigned);
constexpr unsigned kBuffers = 48;
constexpr unsigned kThreads = 256;

__global__ void AddIndex(unsigned* words) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&words[index], index);
}

__global__ void CountWrong(const unsigned* words, unsigned rounds, unsigned* wrong) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (words[index] != rounds * index) atomicAdd(wrong, 1);
}

int main() {
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  std::vector<unsigned*> buffers(kBuffers);
  for (unsigned i = 0; i < kBuffers; ++i) {
    std::size_t pitch = 0;
    CHECK(i % 3 == 0   ? cudaMalloc(&buffers[i], kBufferBytes)
          : i % 3 == 1 ? cudaMallocAsync(&buffers[i], kBufferBytes, stream)
                       : cudaMallocPitch(&buffers[i], &pitch, 4096, kBufferBytes / 4096));
    CHECK(i == 0 ? cudaMemsetAsync(buffers[i], 0, kBufferBytes, stream)
                 : cudaMemcpyAsync(buffers[i], buffers[i - 1], kBufferBytes,
                                   cudaMemcpyDeviceToDevice, stream));
    AddIndex<<<kWords / kThreads, kThreads, 0, stream>>>(buffers[i]);
  }
  unsigned* wrong = nullptr;
  CHECK(cudaMalloc(&wrong, sizeof(*wrong)));
  CHECK(cudaMemsetAsync(wrong, 0, sizeof(*wrong), stream));
  for (unsigned i = 0; i < kBuffers; ++i) {
    CountWrong<<<kWords / kThreads, kThreads, 0, stream>>>(buffers[i], i + 1, wrong);
    cudaPointerAttributes attributes{};
    CHECK(cudaPointerGetAttributes(&attributes, buffers[i] + 1));
    CHECK(attributes.type != cudaMemoryTypeDevice || attributes.device != 0 ||
          attributes.devicePointer != buffers[i] + 1 || attributes.hostPointer != nullptr);
  }
  CHECK(cudaStreamSynchronize(stream));
  unsigned count = 1;
  unsigned last = 0;
  CHECK(cudaMemcpy(&count, wrong, sizeof(count), cudaMemcpyDeviceToHost));
  CHECK(cudaMemcpy(&last, buffers.back() + 10, sizeof(last), cudaMemcpyDefault));
  harness::Fact("wrong_words", count + (last != 10 * kBuffers));
  harness::Checkpoint("held");
  for (unsigned i = 0; i < kBuffers; ++i)
    CHECK(i % 3 == 1 ? cudaFreeAsync(buffers[i], stream) : cudaFree(buffers[i]));
  CHECK(cudaFree(wrong));
}
