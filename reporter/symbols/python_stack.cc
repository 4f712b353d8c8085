#include "reporter/symbols/python_stack.h"

#include "reporter/symbols/names.h"

namespace cumemshim {

bool IsInInterpreter(const StackFrame& frame) {
  const std::string_view module = BaseName(frame.module);
  // A host may have the interpreter linked in.
  return module == "python" || module.starts_with("python3") || module.starts_with("libpython") ||
         frame.function.starts_with("_Py");
}

std::vector<StackFrame> WeavePythonFrames(std::span<const StackFrame> native,
                                          std::span<const PythonFrame> python) {
  std::vector<StackFrame> woven;
  const auto add_up_to_entry = [&] {
    for (bool is_entry = false; !is_entry && !python.empty(); python = python.subspan(1)) {
      woven.push_back({python[0].function, python[0].file, python[0].line, StackFrame::kPython});
      is_entry = python[0].is_entry;
    }
  };
  for (const StackFrame& frame : native) {
    // The compiler may have split it, and added to the name.
    if (frame.function.starts_with("_PyEval_EvalFrameDefault")) add_up_to_entry();
    if (!IsInInterpreter(frame)) woven.push_back(frame);
  }
  while (!python.empty()) add_up_to_entry();
  return woven;
}

}  // namespace cumemshim
