// Uses cuBLAS, cuFFT, cuDNN and NCCL together, and destroys all that it made.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cudnn.h>
#include <cufft.h>
#include <nccl.h>

#include <vector>

#include "tests/programs/harness.h"

using harness::Checkpoint;

constexpr int kSide = 2048;
constexpr int kCount = kSide * kSide;
const float kOne = 1;

void PrintDigest(const char* name, const float* data) {
  std::string bytes(kCount * sizeof(float), '\0');
  CHECK(cudaMemcpy(bytes.data(), data, bytes.size(), cudaMemcpyDefault));
  harness::Fact(name, std::hash<std::string>()(bytes));
}

void Convolve(cudnnHandle_t dnn, float* data) {
  cudnnTensorDescriptor_t image = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;
  CHECK(cudnnCreateTensorDescriptor(&image));
  CHECK(cudnnCreateFilterDescriptor(&filter));
  CHECK(cudnnCreateConvolutionDescriptor(&convolution));
  CHECK(cudnnSetTensor4dDescriptor(image, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 4, 32, 64, 64));
  CHECK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 32, 32, 3, 3));
  CHECK(cudnnSetConvolution2dDescriptor(convolution, 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                        CUDNN_DATA_FLOAT));
  CHECK(cudnnConvolutionForward(dnn, &kOne, image, data, filter, data, convolution,
                                CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, nullptr, 0, &kOne, image,
                                data + kCount));
}

int main() {
  float* data = nullptr;
  CHECK(cudaMalloc(&data, 3 * kCount * sizeof(float)));
  std::vector<float> values(2 * kCount);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 7) / 8;
  CHECK(cudaMemcpy(data, values.data(), values.size() * sizeof(float), cudaMemcpyDefault));
  cublasHandle_t blas = nullptr;
  CHECK(cublasCreate(&blas));
  CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, kSide, kSide, kSide, &kOne, data, kSide, data,
                    kSide, &kOne, data + kCount, kSide));
  PrintDigest("cublas", data + kCount);
  Checkpoint("cublas");
  cufftHandle plan = 0;
  auto* const signal = reinterpret_cast<cufftComplex*>(data);
  CHECK(cufftPlan1d(&plan, kCount, CUFFT_C2C, 1));
  CHECK(cufftExecC2C(plan, signal, signal, CUFFT_FORWARD));
  PrintDigest("cufft", data);
  Checkpoint("cufft");
  cudnnHandle_t dnn = nullptr;
  CHECK(cudnnCreate(&dnn));
  Convolve(dnn, data);
  PrintDigest("cudnn", data + kCount);
  Checkpoint("cudnn");
  ncclComm_t group = nullptr;
  const int device = 0;
  CHECK(ncclCommInitAll(&group, 1, &device));
  CHECK(ncclAllReduce(data, data + kCount, kCount, ncclFloat, ncclSum, group, nullptr));
  CHECK(cudaDeviceSynchronize());
  PrintDigest("nccl", data + kCount);
  Checkpoint("all");
  CHECK(ncclCommDestroy(group));
  CHECK(cudnnDestroy(dnn));
  CHECK(cufftDestroy(plan));
  CHECK(cublasDestroy(blas));
  CHECK(cudaFree(data));
  Checkpoint("destroyed");
}
