// A program written with no thought for allocation: 10,000 times it fills, sorts and sums a new
// vector of 100,000 to 1,100,000 keys. The runner times the whole process.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <cstdio>

struct Scatter {
  __device__ unsigned operator()(unsigned index) const { return index * 2654435761U; }
};

int main() {
  unsigned long long sum = 0;
  for (unsigned i = 0; i < 10'000; ++i) {
    thrust::device_vector<unsigned> keys(100'000 + i * 7919 % 1'000'000);
    thrust::tabulate(keys.begin(), keys.end(), Scatter());
    thrust::sort(keys.begin(), keys.end());
    sum += thrust::reduce(keys.begin(), keys.begin() + 1000, 0ULL);
  }
  std::printf("sum %llu\n", sum);
}
