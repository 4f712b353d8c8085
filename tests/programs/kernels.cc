#include "tests/programs/kernels.h"

namespace {

Kernel Load(const std::string& name, const std::string& body,
            const std::string& declarations = "") {
  const std::string ptx = ".version 7.0\n.target sm_75\n.address_size 64\n" + declarations +
                          ".visible .entry " + name +
                          "(.param .u64 argument) {\n"
                          ".reg .u64 %a, %b, %c;\n.reg .pred %p;\nld.param.u64 %a, [argument];\n" +
                          body + "\nret;\n}";
  Kernel kernel;
  CHECK(cuModuleLoadData(&kernel.module, ptx.c_str()));
  CHECK(cuModuleGetFunction(&kernel.function, kernel.module, name.c_str()));
  return kernel;
}

}  // namespace

Kernel LoadBigFrame(std::size_t frame) {
  // The index comes from outside, so the frame cannot be optimised away.
  return Load("big_frame", ".local .align 8 .b8 frame[" + std::to_string(frame) + R"(];
      mov.u64 %b, frame;
      add.u64 %a, %a, %b;
      st.local.u64 [%a], 0;
      ld.local.u64 %c, [%b];
      setp.eq.u64 %p, %c, 0;
      @!%p trap;)");
}

Kernel LoadSpin() {
  return Load("spin", R"(
      mov.u64 %b, %globaltimer;
      add.u64 %a, %a, %b;
    again:
      mov.u64 %b, %globaltimer;
      setp.lt.u64 %p, %b, %a;
      @%p bra again;)");
}

Kernel LoadUseHeap() {
  return Load("use_heap", R"({
      .param .b64 size;
      .param .b64 pointer;
      st.param.b64 [size], %a;
      call.uni (pointer), malloc, (size);
      })",
              ".extern .func (.param .b64 pointer) malloc(.param .b64 size);\n");
}

CUresult Launch(const Kernel& kernel, unsigned long long argument, CUstream stream) {
  void* arguments[] = {&argument};
  return cuLaunchKernel(kernel.function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}
